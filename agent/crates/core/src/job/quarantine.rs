//! Which jobs a quarantine keeps from starting.

use super::journal::{Journal, LocalState, QueueEntry};
use super::wait::WaitReason;
use crate::model::job_kind::JobKind;
use crate::model::quarantine::Source;

/// What a quarantined node waits for.
pub fn wait_reason(journal: &Journal) -> Option<WaitReason> {
    let quarantine = journal.quarantine.in_force()?;
    let needs_operator =
        quarantine.source == Source::Automatic && journal.requests.needs_person.is_some();
    Some(WaitReason::Quarantined { quarantine, needs_operator })
}

/// Whether the job must wait for the node's release. One that has begun goes on.
pub fn blocks_job(journal: &Journal) -> bool {
    journal
        .job
        .as_ref()
        .is_some_and(|job| !job.has_begun() && blocks(journal, job.kind(), job.include_quarantined))
}

/// The first queued Rollout that need not wait for the node's release.
pub fn first_startable(local: &LocalState) -> Option<&QueueEntry> {
    local.journal.queue.iter().find(|entry| {
        let document = local.documents.get(&entry.revision);
        let is_included = document.is_some_and(|rollout| rollout.include_quarantined);
        !blocks(&local.journal, JobKind::of(&entry.rollout), is_included)
    })
}

/// A quarantined node requests no job of its own but an operator's reboot, which is never blocked.
fn blocks(journal: &Journal, kind: JobKind, is_included: bool) -> bool {
    kind == JobKind::Rollout && !is_included && journal.quarantine.in_force().is_some()
}
