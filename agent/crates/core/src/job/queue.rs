//! Adds a Rollout to those that wait for their turn on this node.

use std::sync::Arc;

use super::ending;
use super::journal::{Ending, LocalState, QueueEntry, Revision};
use crate::model::rollout::Rollout;

/// Returns the revision to follow. A document that is already queued or running keeps its revision,
/// and a new one replaces any queued document of the same Rollout.
pub fn enqueue(
    local: &mut LocalState,
    rollout: Rollout,
    may_interrupt: bool,
    after_failure_of: Option<Revision>,
) -> Revision {
    let is_same = |revision| local.documents.get(&revision).is_some_and(|old| **old == rollout);
    let is_current = |revision| is_same(revision) && !is_overridden(local, &rollout, revision);
    let is_running = local.journal.job.as_ref().is_some_and(|job| {
        if job.failure().is_some() { is_same(job.revision) } else { is_current(job.revision) }
    });
    let queued = local.journal.queue.iter().find(|entry| entry.rollout == rollout.name);
    let queued = queued.map(|entry| (entry.revision, is_current(entry.revision)));

    let journal = &mut local.journal;
    match queued {
        Some((revision, true)) => {
            for entry in journal.queue.iter_mut().filter(|entry| entry.revision == revision) {
                entry.may_interrupt |= may_interrupt;
                entry.after_failure_of = after_failure_of;
            }
            return revision;
        }
        Some((revision, false)) => ending::end_revision(journal, revision, Ending::Replaced),
        None => {}
    }
    if is_running && let Some(job) = &mut journal.job {
        job.forbids_interrupt &= !may_interrupt;
        return job.revision;
    }
    let revision = Revision(journal.last_revision.0.saturating_add(1));
    journal.last_revision = revision;
    let name = rollout.name.clone();
    journal.queue.push(QueueEntry { rollout: name, revision, may_interrupt, after_failure_of });
    local.documents.insert(revision, Arc::new(rollout));
    revision
}

/// Whether another Rollout with one of the same packages was queued after `revision`. The latest
/// request must have the last word on a package, so `rollout` then has to be queued again.
fn is_overridden(local: &LocalState, rollout: &Rollout, revision: Revision) -> bool {
    local
        .journal
        .queue
        .iter()
        .filter(|entry| entry.revision > revision && entry.rollout != rollout.name)
        .filter_map(|entry| local.documents.get(&entry.revision))
        .any(|later| later.shared_package(rollout).is_some())
}
