//! The progress of each node in each Rollout, and the one thing that it waits for.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::{failure, power};
use crate::model::ledger::Slot;
use crate::model::node_state::{JobState, Status};
use crate::model::time::Moment;
use crate::model::wait::WaitCode;
use crate::planner::counts::FleetCounts;
use crate::planner::drain::report::Drained;
use crate::planner::eligibility;
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::protocol::holders::{Holder, Phase};
use crate::planner::protocol::limits::Limits;
use crate::planner::protocol::service;
use crate::planner::quarantine;
use crate::planner::reason::Reason;
use crate::planner::schedule::grants::{self, WaitReasons};
use crate::planner::schedule::requests;
use crate::planner::schedule::scheduler::Scheduler;
use crate::planner::schedule::stops::Start;
use crate::planner::validated::ValidRollout;

/// By node.
pub type RolloutProgress<'a> = BTreeMap<&'a str, Progress>;
/// By Rollout.
pub type FleetProgress<'a> = BTreeMap<&'a str, RolloutProgress<'a>>;

/// The progress of one node in one Rollout.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The Rollout leaves the node out, and can complete without it.
    Ignored(Reason),
    /// The node waits, and its reason has not been worked out. See [`exact_reason`].
    Queued,
    Waiting(Reason),
    Blocked(Reason),
    InProgress(Reason),
    Failed(Reason),
    Lost(Reason),
}

/// The word for a node's progress in JSON, tables and metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProgressState {
    Done,
    Ignored,
    Waiting,
    Blocked,
    InProgress,
    Failed,
    Lost,
}

/// A reason as the JSON of a view gives it: the keys `reason`, `code` and `until`, each maybe null.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explanation(pub Option<Reason>);

impl Explanation {
    /// Empty if there is no reason.
    pub fn text(&self) -> String {
        self.0.as_ref().map(Reason::to_string).unwrap_or_default()
    }
}

impl Serialize for Explanation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Keys {
            reason: Option<String>,
            code: Option<WaitCode>,
            until: Option<Moment>,
        }
        let reason = self.0.as_ref();
        let keys = Keys {
            reason: reason.map(Reason::to_string),
            code: reason.map(Reason::code),
            until: reason.and_then(Reason::until),
        };
        keys.serialize(serializer)
    }
}

impl Progress {
    pub fn state(&self) -> ProgressState {
        match self {
            Self::Done => ProgressState::Done,
            Self::Ignored(_) => ProgressState::Ignored,
            Self::Queued | Self::Waiting(_) => ProgressState::Waiting,
            Self::Blocked(_) => ProgressState::Blocked,
            Self::InProgress(_) => ProgressState::InProgress,
            Self::Failed(_) => ProgressState::Failed,
            Self::Lost(_) => ProgressState::Lost,
        }
    }

    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Done => None,
            Self::Queued => Some(&Reason::Queued),
            Self::Ignored(reason)
            | Self::Waiting(reason)
            | Self::Blocked(reason)
            | Self::InProgress(reason)
            | Self::Failed(reason)
            | Self::Lost(reason) => Some(reason),
        }
    }
}

/// The reason for one node's progress. For a node far back in the queue it is worked out only here,
/// at the cost of a look at the whole fleet, so that a plan does not do so for every node.
pub fn exact_reason(
    fleet: &Fleet,
    rollout: &str,
    name: &str,
    progress: &Progress,
) -> Option<Reason> {
    if *progress != Progress::Queued {
        return progress.reason().cloned();
    }
    let counts = FleetCounts::of(fleet);
    let scheduler = Scheduler::new(fleet, &counts);
    let limits = Limits::current(&scheduler.context);
    let rollout = fleet.rollout_or_stand_in(rollout);
    let reason = fleet.nodes.get(name).and_then(|node| {
        grants::wait_reason(
            &scheduler,
            &limits,
            &scheduler.batches,
            &rollout,
            name,
            node,
            Start::NewJob,
        )
    });
    Some(reason.unwrap_or(Reason::Queued))
}

pub(in crate::planner) fn of_fleet<'a>(
    scheduler: &Scheduler<'a, '_>,
    wait_reasons: &WaitReasons,
) -> FleetProgress<'a> {
    let context = &scheduler.context;
    let fleet = context.fleet;
    let mut all = FleetProgress::new();
    for rollout in &fleet.rollouts {
        let selected = fleet.nodes.iter().filter(|(_, node)| rollout.selects(&node.labels));
        let mut nodes: RolloutProgress = selected
            .map(|(name, node)| {
                (&**name, without_slot(scheduler, rollout, name, node, wait_reasons))
            })
            .collect();
        let batches = scheduler.batches.iter().filter(|batch| batch.rollout == rollout.name());
        for (name, fault) in batches.flat_map(|batch| &batch.faults) {
            if let Some((name, _)) = fleet.nodes.get_key_value(name) {
                let reason = Reason::SoakFault { node: name.clone(), fault: fault.clone() };
                nodes.insert(name, Progress::Failed(reason));
            }
        }
        all.insert(rollout.name(), nodes);
    }
    for request in requests::all(context) {
        let rollout = fleet.rollout_or_stand_in(request.rollout);
        let blocked = eligibility::before_claim(fleet, &rollout, request.name, request.node);
        let progress = blocked.map_or(Progress::Queued, Progress::Blocked);
        all.entry(request.rollout).or_default().insert(request.name, progress);
    }
    // A node in the ledger counts whatever its labels are now, and ahead of a new Node of its name.
    for holder in context.holders() {
        let progress = of_holder(fleet, holder);
        all.entry(holder.rollout_name).or_default().insert(&holder.slot.node, progress);
    }
    for slot in fleet.ledger.set_aside.iter().filter(|slot| !fleet.is_forgotten(slot)) {
        let progress = of_set_aside(fleet, slot, wait_reasons);
        all.entry(&slot.rollout).or_default().insert(&slot.node, progress);
    }
    for (rollout, nodes) in &mut all {
        for (name, progress) in nodes {
            if let Some(quarantined) = of_quarantined_failure(fleet, rollout, name, progress) {
                *progress = quarantined;
            }
        }
    }
    all
}

/// A failed or lost node that an operator has quarantined halts nothing. Only a Rollout that
/// includes quarantined nodes still waits for it.
fn of_quarantined_failure(
    fleet: &Fleet,
    rollout: &str,
    name: &str,
    progress: &Progress,
) -> Option<Progress> {
    let (Progress::Failed(failure) | Progress::Lost(failure)) = progress else { return None };
    let quarantine = quarantine::decisions(fleet, name).by_operator()?;
    Some(if fleet.rollout(rollout).is_some_and(|rollout| rollout.spec.include_quarantined) {
        Progress::Blocked(failure.clone())
    } else {
        Progress::Ignored(Reason::Quarantined {
            node: name.to_owned(),
            quarantine: quarantine.into(),
        })
    })
}

pub(super) fn of_holder(fleet: &Fleet, holder: &Holder) -> Progress {
    let reason = match &holder.phase {
        Phase::Failed => {
            let failure = holder.node.zip(holder.status).and_then(|(node, status)| {
                Some(failure::reason(fleet, &holder.slot.node, node, status, status.job.as_ref()?))
            });
            return Progress::Failed(failure.unwrap_or(Reason::NotReported));
        }
        Phase::Lost(lost) => {
            return Progress::Lost(
                power::of_holder(fleet, holder, lost).unwrap_or_else(|| lost.clone()),
            );
        }
        Phase::Working if let Some(reason) = holder.blocked_reason() => {
            return Progress::Blocked(reason);
        }
        _ if holder.has_failed() => return Progress::Failed(Reason::BeingSetAside),
        Phase::Granted => drain_wait(holder).unwrap_or_else(|| {
            // An agent that drains its own node does so before it claims, and knows how far it is.
            let draining = holder.status.filter(|status| status.drains_itself);
            draining.and_then(Reason::from_agent).unwrap_or(Reason::NotClaimed)
        }),
        Phase::Working => drain_wait(holder)
            .or_else(|| holder.status.and_then(Reason::from_agent))
            .unwrap_or(Reason::JobRunning),
        Phase::Returning(cause) => {
            let since = holder.open_grant().and_then(|grant| grant.returning);
            let until = since.map(|since| since.plus(holder.rollout.spec.return_within.get()));
            Reason::Returning { cause: cause.clone(), until }
        }
        Phase::Closed if let Some(reason) = cordon_kept(fleet, holder.slot) => {
            return Progress::Blocked(reason);
        }
        Phase::Displaced { .. } | Phase::Abandoned | Phase::Verified | Phase::Closed => {
            Reason::Releasing
        }
        Phase::Unreported => Reason::NotReported,
    };
    Progress::InProgress(reason)
}

fn cordon_kept(fleet: &Fleet, slot: &Slot) -> Option<Reason> {
    let tool = service::tool_under_our_cordon(fleet, &slot.node, fleet.node_of(slot)?)?;
    Some(Reason::CordonKept { node: slot.node.clone(), tool })
}

/// What the holder's drain waits for, unless it has ended. The cause in the grant comes first, since
/// only the controller sees which evictions are refused.
fn drain_wait(holder: &Holder) -> Option<Reason> {
    let is_draining = holder.drains() && !holder.was_drained();
    let in_grant = holder.open_grant().and_then(|grant| grant.obstacle.as_ref());
    let progress = match (in_grant, holder.drained()) {
        (Some(cause), _) if is_draining => Some(Drained::Blocked(cause.clone())),
        (_, Some(progress @ (Drained::Soon(_) | Drained::Blocked(_)))) => Some(progress.clone()),
        _ if is_draining => None,
        _ => return None,
    };
    let skips_pod_at = holder.drain.and_then(|drain| drain.until);
    let until = drain_deadline(holder).into_iter().chain(skips_pod_at).min();
    Some(Reason::Drain { progress, until })
}

/// When an unclaimed slot is taken back: at `drain.timeout`, or when a window closes.
pub(super) fn drain_deadline(holder: &Holder) -> Option<Moment> {
    if holder.phase != Phase::Granted {
        return None;
    }
    let timeout = holder.rollout.spec.drain.timeout;
    let times_out = timeout.map(|timeout| holder.slot.since.plus(timeout.get()));
    let window_closes = holder.open_grant().and_then(|grant| grant.claim_by);
    times_out.into_iter().chain(window_closes).min()
}

fn of_set_aside(fleet: &Fleet, slot: &Slot, wait_reasons: &WaitReasons) -> Progress {
    let set_aside = |detail: Option<Reason>| Reason::SetAside(detail.map(Box::new));
    let Some(node) = fleet.node_of(slot) else {
        return Progress::Lost(set_aside(Some(Reason::NodeDeleted { node: slot.node.clone() })));
    };
    if let Some(reason) = power::of_set_aside(fleet, slot) {
        return Progress::Lost(set_aside(Some(reason)));
    }
    let report = fleet.report(&slot.node, &slot.node_uid);
    let Some((_, status)) =
        report.filter(|(state, status)| !fleet.has_missed_heartbeats(state, status))
    else {
        return Progress::Lost(set_aside(Some(Reason::AgentSilent)));
    };
    let rollout = fleet.rollout_or_stand_in(&slot.rollout);
    let detail = if !status.under_way {
        let cause = service::why_not_back(fleet, &rollout, slot, node, status);
        let not_returned =
            cause.map(|cause| Reason::NotReturned { node: slot.node.clone(), cause });
        not_returned.or_else(|| cordon_kept(fleet, slot))
    } else if let Some(job) = status.job_in(JobState::Failed) {
        Some(failure::reason(fleet, &slot.node, node, status, job))
    } else if let Some(reason) = wait_reasons.get(slot.node.as_str()) {
        Some(reason.clone())
    } else {
        Reason::from_agent(status)
    };
    Progress::Failed(set_aside(detail))
}

/// The progress of a selected node that is not in the ledger. The first cause that applies is given.
fn without_slot(
    scheduler: &Scheduler,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
    wait_reasons: &WaitReasons,
) -> Progress {
    let fleet = scheduler.context.fleet;
    let report = fleet.report(name, &node.uid);
    if let Some((_, status)) = report {
        if rollout.is_done(status) {
            return Progress::Done;
        }
        if let Some(job) = rollout.current_job(status)
            && job.state == JobState::Failed
            && !eligibility::is_ignored(node)
        {
            return Progress::Failed(failure::reason(fleet, name, node, status, job));
        }
        if status.under_way
            && let Some(reason) = other_job(rollout, status)
        {
            // The job may never end, and the Rollout would skip the node afterwards in any case.
            return match eligibility::quarantine_reason(fleet, rollout, name, node) {
                Some(quarantined) => Progress::Ignored(quarantined),
                None => Progress::Waiting(reason),
            };
        }
    }
    match (eligibility::before_claim(fleet, rollout, name, node), report) {
        (
            Some(
                reason @ (Reason::Ignored { .. }
                | Reason::NeedsOperator { .. }
                | Reason::Quarantined { .. }
                | Reason::Cordoned { .. }
                | Reason::DrainedInSlurm),
            ),
            _,
        ) => Progress::Ignored(reason),
        (Some(reason), _) => Progress::Blocked(reason),
        (None, None) => Progress::Blocked(Reason::NoAgent),
        (None, Some((state, status))) => {
            of_eligible(scheduler, rollout, name, node, state, status, wait_reasons)
        }
    }
}

fn of_eligible(
    scheduler: &Scheduler,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
    state: &State,
    status: &Status,
    wait_reasons: &WaitReasons,
) -> Progress {
    if let Some(stop) = scheduler.stops.of(rollout, Start::NewJob) {
        return Progress::Waiting(stop.reason(rollout.name()));
    }
    if let Some(reason) = scheduler.canary_reason(rollout, name, node) {
        return Progress::Waiting(reason);
    }
    if let Some(job) = rollout.current_job(status) {
        return if job.state == JobState::NeedsSlot {
            wait_reasons.get(name).cloned().map_or(Progress::Queued, Progress::Waiting)
        } else {
            Progress::InProgress(Reason::from_agent(status).unwrap_or(Reason::Preparing))
        };
    }
    if let Some(reason) = other_job(rollout, status) {
        return Progress::Waiting(reason);
    }
    let mut ahead = scheduler.by_priority.iter().take_while(|other| other.name() != rollout.name());
    if let Some(first) = ahead.find(|other| scheduler.is_runnable(other, name, node, status)) {
        return Progress::Waiting(Reason::OtherRolloutFirst { rollout: first.name().to_owned() });
    }
    if rollout.delivered_to(&state.spec).is_none() {
        return Progress::Queued;
    }
    Progress::Waiting(Reason::from_agent(status).unwrap_or(Reason::WorkNotTakenUp))
}

fn other_job(rollout: &ValidRollout, status: &Status) -> Option<Reason> {
    let job = status.job.as_ref().filter(|job| job.rollout != rollout.name())?;
    Some(Reason::OtherJob { rollout: job.rollout.clone() })
}
