//! Which jobs a quarantine keeps from starting.

use super::journal::{Journal, LocalState, QueueEntry, Revision};
use super::wait::WaitReason;
use crate::model::job_kind::JobKind;
use crate::model::names::Name;
use crate::model::quarantine::Source;
use crate::model::rollout::Rollout;

/// What a quarantined node waits for.
pub fn wait_reason(journal: &Journal) -> Option<WaitReason> {
    let quarantine = journal.quarantine.in_force()?;
    let needs_operator =
        quarantine.source == Source::Automatic && journal.requests.needs_person.is_some();
    let is_for_self_test = journal.quarantine.ends_with_self_test();
    Some(WaitReason::Quarantined { quarantine, needs_operator, is_for_self_test })
}

/// Whether the job must wait for the node's release. One that has begun goes on.
pub fn blocks_job(journal: &Journal) -> bool {
    journal.job.as_ref().is_some_and(|job| {
        !job.has_begun() && !job.include_quarantined && blocks(journal, job.revision, &job.rollout)
    })
}

/// The first queued Rollout that need not wait for the node's release. It passes none that has one
/// of its packages, or that one would undo its work after the release.
pub fn first_startable(local: &LocalState) -> Option<&QueueEntry> {
    let mut waiting: Vec<&Rollout> = Vec::new();
    local.journal.queue.iter().find(|entry| {
        let Some(rollout) = local.documents.get(&entry.revision) else { return true };
        let must_wait = waiting.iter().any(|earlier| earlier.shared_package(rollout).is_some())
            || (!rollout.include_quarantined
                && blocks(&local.journal, entry.revision, &entry.rollout));
        if must_wait {
            waiting.push(rollout);
        }
        !must_wait
    })
}

/// An operator's reboot is never blocked, and `slot::kubernetes` judges the Rollouts of a cluster.
fn blocks(journal: &Journal, revision: Revision, rollout: &Name) -> bool {
    JobKind::of(rollout) == JobKind::Rollout
        && !journal.coordinated.contains(&revision)
        && journal.quarantine.in_force().is_some()
}
