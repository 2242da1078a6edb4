//! Judges the promises that a node proves that it works, and that doing so disturbs no user.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodekeeper_core::job::journal::Work;
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::selftest::result::Outcome;

use crate::event::{Event, HostName};
use crate::kubelet::{STARTUP_TAINT, has_taint};
use crate::world::World;

#[derive(Debug, thiserror::Error)]
pub enum SelfTestViolation {
    #[error("a pod is evicted from {0} for a scheduled self-test")]
    Evicted(HostName),
    #[error("{0} repeats a self-test that has failed, and no operator has asked for that")]
    Retried(HostName),
    #[error("{0} fails a self-test, and is not quarantined")]
    NotQuarantined(HostName),
    #[error("{0} ends a job without the self-test that the job asks for")]
    Unproven(HostName),
    #[error("the start-up taint of {0} is lifted before a self-test has passed")]
    LiftedUnproven(HostName),
}

#[derive(Default)]
struct HostRecord {
    /// The result of the latest self-test, unless a step has changed the host since.
    since_last_change: Option<Outcome>,
    /// The document whose job has failed its self-test, until an operator does something.
    failed_in: Option<Arc<Rollout>>,
    /// An operator has accepted the host, or called its self-test off, since its last step.
    is_waived: bool,
    /// The UID of the Node, while it has the start-up taint.
    new_node: Option<String>,
    has_ever_passed_or_been_waived: bool,
}

#[derive(Default)]
pub struct SelfTests {
    hosts: BTreeMap<HostName, HostRecord>,
    /// How many self-tests have had each result.
    pub results: BTreeMap<Outcome, usize>,
}

impl SelfTests {
    pub fn judge(&mut self, event: &Event, world: &World) -> Result<(), SelfTestViolation> {
        match event {
            Event::Evicted { host, rollout }
                if JobKind::of(rollout) == JobKind::ScheduledSelfTest =>
            {
                return Err(SelfTestViolation::Evicted(host));
            }
            Event::Changing { host, document, task, .. } => {
                let record = self.record(host);
                if task.work != Work::SelfTest && !task.is_requested_reboot() {
                    (record.since_last_change, record.is_waived) = (None, false);
                } else if task.work == Work::SelfTest
                    && record.failed_in.as_ref().is_some_and(|failed| is_repeat(failed, document))
                {
                    return Err(SelfTestViolation::Retried(host));
                }
            }
            Event::SelfTested { host, result, job } => {
                *self.results.entry(*result).or_default() += 1;
                let record = self.record(host);
                record.since_last_change =
                    Some(*result).max(record.since_last_change.filter(|_| job.is_none()));
                record.has_ever_passed_or_been_waived |= *result == Outcome::Passed;
                let has_failed = *result == Outcome::Failed;
                record.failed_in = job.clone().filter(|_| has_failed);
                if has_failed
                    && !world.host(host).journal().quarantine.decisions.has(Source::Automatic)
                {
                    return Err(SelfTestViolation::NotQuarantined(host));
                }
            }
            Event::EndedJobWithSelfTest { host, kind } => {
                let record = self.record(host);
                let is_proven = match (record.since_last_change, kind) {
                    (Some(Outcome::Passed), _) | (Some(Outcome::Failed), JobKind::Repair) => true,
                    _ => record.is_waived,
                };
                if !is_proven && !kind.is_self_test() {
                    return Err(SelfTestViolation::Unproven(host));
                }
            }
            Event::AcceptedOrAborted { host } | Event::ReleasedByOperator { host, .. } => {
                let record = self.record(host);
                (record.is_waived, record.has_ever_passed_or_been_waived) = (true, true);
                record.failed_in = None;
            }
            Event::StateFolderLost { host } => self.record(host).failed_in = None,
            Event::Answered => self.hosts.values_mut().for_each(|record| record.failed_in = None),
            _ => {}
        }
        Ok(())
    }

    /// Judges the world as the last step left it.
    pub fn follow(&mut self, world: &World) -> Result<(), SelfTestViolation> {
        for host in world.hosts.iter().filter(|host| host.self_test.new_nodes) {
            let (record, node) = (self.record(host.name()), world.api.nodes.get(host.name()));
            let is_lifted = node.is_some_and(|node| {
                record.new_node.as_ref() == Some(&node.uid) && !has_taint(node, STARTUP_TAINT)
            });
            if is_lifted && !record.has_ever_passed_or_been_waived {
                return Err(SelfTestViolation::LiftedUnproven(host.name()));
            }
            record.new_node =
                node.filter(|node| has_taint(node, STARTUP_TAINT)).map(|node| node.uid.clone());
        }
        Ok(())
    }

    fn record(&mut self, host: HostName) -> &mut HostRecord {
        self.hosts.entry(host).or_default()
    }
}

/// An edit of a Rollout is an operator's doing, and so is each request for a self-test.
fn is_repeat(failed: &Rollout, next: &Rollout) -> bool {
    match JobKind::of(&next.name) {
        JobKind::SelfTest => false,
        JobKind::ScheduledSelfTest => true,
        JobKind::Rollout | JobKind::Repair | JobKind::Reboot => failed == next,
    }
}
