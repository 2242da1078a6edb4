//! What stops a whole Rollout, all repairs or all scheduled self-tests: a pause, too many failures,
//! or too many nodes.

use std::collections::BTreeMap;

use super::requests;
use crate::model::job_kind::JobKind;
use crate::model::ledger::Batch;
use crate::model::node_state::{JobState, Status};
use crate::planner::counts::{FleetCounts, MAX_NODES};
use crate::planner::eligibility;
use crate::planner::fleet::Fleet;
use crate::planner::protocol::context::Context;
use crate::planner::protocol::holders::Phase;
use crate::planner::protocol::recovery::Unlisted;
use crate::planner::quarantine;
use crate::planner::reason::{Reason, Stop};
use crate::planner::validated::ValidRollout;

/// What a node would do with a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    NewJob,
    /// The node would go on with a job that it has begun. Only a pause stops that: a halt must not keep
    /// the failed nodes from recovering, and the node has had its place in a batch.
    Recovery,
}

impl Start {
    pub fn of(status: &Status) -> Self {
        if status.under_way { Self::Recovery } else { Self::NewJob }
    }
}

pub struct Stops<'a, 'c> {
    fleet: &'a Fleet,
    counts: &'c FleetCounts,
    /// How many nodes have failed or are lost, by Rollout.
    failures: BTreeMap<String, u32>,
    /// The Rollout and the node of each slot whose NodeState was deleted, and has no report yet.
    unreported: Vec<(&'a str, &'a str)>,
    repairs: Option<Stop>,
    self_tests: Option<Stop>,
}

impl<'a, 'c> Stops<'a, 'c> {
    pub fn new(context: &Context<'a, 'c>, batches: &[Batch]) -> Self {
        let Context { fleet, counts, .. } = *context;
        let wanted = counts.maybe_active.iter().filter(|name| wants_repair(fleet, name)).count();
        let limit = fleet.most_repairs();
        // So many faults at once have a common cause, which rebooting the nodes would not fix.
        let repairs = (wanted > limit).then_some(Stop::TooManyRepairs { wanted, limit });
        // A test that fails so many nodes may itself be wrong, and would go on to fail them all.
        let failed = counts.failed_self_tests;
        let self_tests = (failed > limit).then_some(Stop::TooManyFailedSelfTests { failed, limit });
        let unreported = context
            .holders()
            .filter(|holder| holder.phase == Phase::Unreported && !holder.is_quarantined);
        let unreported =
            unreported.map(|holder| (holder.rollout_name, &*holder.slot.node)).collect();
        Self {
            fleet,
            counts,
            failures: count_failures(context, batches),
            unreported,
            repairs,
            self_tests,
        }
    }

    /// Why the Rollout starts nothing.
    pub fn of(&self, rollout: &ValidRollout, start: Start) -> Option<Stop> {
        if rollout.spec.paused {
            return Some(Stop::Paused);
        }
        match (start, rollout.kind()) {
            (Start::Recovery, _) | (Start::NewJob, JobKind::Reboot | JobKind::SelfTest) => None,
            (Start::NewJob, JobKind::ScheduledSelfTest) => self.self_tests,
            (Start::NewJob, JobKind::Repair) => self.repairs,
            (Start::NewJob, JobKind::Rollout) => {
                self.halt(rollout).or_else(|| self.too_many_nodes(rollout))
            }
        }
    }

    /// Why the Rollout must wait to hear from a holder. Deleting the NodeState of a node that has
    /// failed must not lift a halt.
    pub fn awaited_report(&self, rollout: &ValidRollout) -> Option<Reason> {
        let unreported = || self.unreported.iter().filter(|(name, _)| *name == rollout.name());
        let (_, node) = unreported().next()?;
        let failed = self.failures.get(rollout.name()).map_or(0, |failed| *failed as usize);
        let may_be_halted = failed + unreported().count() > rollout.spec.failure_limit as usize;
        (rollout.kind() == JobKind::Rollout && may_be_halted)
            .then(|| Reason::HolderNotReported { node: (*node).to_owned() })
    }

    /// Why no repair is granted.
    pub fn repair_stop(&self) -> Option<Reason> {
        Some(self.repairs?.reason(JobKind::Repair.reserved_name()?))
    }

    /// Why no scheduled self-test is granted.
    pub fn self_test_stop(&self) -> Option<Reason> {
        Some(self.self_tests?.reason(JobKind::ScheduledSelfTest.reserved_name()?))
    }

    fn halt(&self, rollout: &ValidRollout) -> Option<Stop> {
        let failed = *self.failures.get(rollout.name())?;
        let limit = rollout.spec.failure_limit;
        (failed > limit).then_some(Stop::Halted { failed, limit })
    }

    fn too_many_nodes(&self, rollout: &ValidRollout) -> Option<Stop> {
        // This runs for every node, so a smaller fleet is spared the look-up.
        if self.fleet.nodes.len() <= MAX_NODES {
            return None;
        }
        let selected = self.counts.selected(rollout);
        (selected > MAX_NODES).then_some(Stop::TooManyNodes { selected, limit: MAX_NODES })
    }
}

/// A node does not count if it cannot be reached, or if an operator has ignored it, quarantined it or
/// set it aside.
fn wants_repair(fleet: &Fleet, name: &str) -> bool {
    let Some(node) = fleet.nodes.get(name) else { return false };
    let Some((state, status)) = fleet.report(name, &node.uid) else { return false };
    requests::has_repair(status)
        && (status.under_way || !fleet.has_missed_heartbeats(state, status))
        && !eligibility::is_ignored(node)
        && !quarantine::is_by_operator(fleet, name)
        && !fleet.ledger.set_aside.iter().any(|slot| slot.is_for(name, &node.uid))
}

fn count_failures(context: &Context, batches: &[Batch]) -> BTreeMap<String, u32> {
    let fleet = context.fleet;
    let holding = context.holders().filter(|holder| holder.counts_against_failure_limit());
    let holding = holding.map(|holder| (holder.rollout_name, &*holder.slot.node));
    let counts = |name: &str| !quarantine::is_by_operator(fleet, name);
    let set_aside = fleet.ledger.set_aside.iter().filter(|slot| counts(&slot.node));
    let set_aside = set_aside.filter(|slot| !fleet.is_forgotten(slot));
    let set_aside = set_aside.map(|slot| (fleet.failed_rollout(slot), &*slot.node));
    let unlisted = Unlisted::all(context).filter(|node| counts(node.name));
    let unlisted = unlisted.map(|node| (node.job.rollout.as_str(), node.name));
    let in_jobs = holding.chain(set_aside).chain(unlisted).filter_map(|(rollout, node)| {
        let is_earlier = fleet
            .rollout(rollout)
            .is_some_and(|rollout| failed_before_rollback(fleet, rollout, node));
        (!is_earlier).then_some(rollout)
    });
    let in_soak =
        batches.iter().flat_map(|batch| std::iter::repeat_n(&*batch.rollout, batch.faults.len()));
    let in_prepare =
        context.counts.maybe_active.iter().filter_map(|name| failed_prepare(fleet, name));

    let mut failures = BTreeMap::new();
    for rollout in in_jobs.chain(in_soak).chain(in_prepare) {
        *failures.entry(rollout.to_owned()).or_default() += 1;
    }
    failures
}

/// For a node that has failed or is lost: whether that was on packages that the Rollout has since been
/// rolled back from. A rollback counts only its own failures.
pub fn failed_before_rollback(fleet: &Fleet, rollout: &ValidRollout, name: &str) -> bool {
    // A node that is set aside prepares the rollback and asks for a slot, and has not tried it yet.
    let has_tried = |status: &Status| {
        let state = rollout.current_job(status).map(|job| job.state);
        matches!(state, Some(JobState::Running | JobState::Failed)) || rollout.is_done(status)
    };
    let status = fleet.states.get(name).and_then(|state| state.status.as_ref());
    rollout.is_rollback() && status.is_some_and(|status| !has_tried(status))
}

/// The Rollout whose `prepare` has failed on the node. That happens before the node has any slot.
fn failed_prepare<'a>(fleet: &'a Fleet, name: &str) -> Option<&'a str> {
    let node = fleet.nodes.get(name)?;
    let (_, status) = fleet.report(name, &node.uid)?;
    let job = status.job_in(JobState::Failed)?;
    let rollout = fleet.rollout(&job.rollout)?;
    let counts = !status.under_way
        && rollout.is_current(job)
        && rollout.selects(&node.labels)
        && !eligibility::is_ignored(node)
        && !quarantine::is_by_operator(fleet, name);
    counts.then(|| rollout.name())
}
