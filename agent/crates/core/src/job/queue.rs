//! The Rollouts that wait for their turn. Pure.

use std::sync::Arc;

use super::journal::{Ending, LocalState, QueueEntry, Revision};
use crate::model::rollout::Rollout;

impl LocalState {
    /// A Rollout has one place in the queue, and its latest document takes it.
    pub fn enqueue(
        &mut self,
        rollout: Rollout,
        may_interrupt: bool,
        after_failure_of: Option<Revision>,
    ) -> Revision {
        let LocalState { journal, documents, .. } = self;
        // The latest request has the last word on a package, even if it was made before.
        let is_contested = |since: Revision| {
            let later =
                journal.queue.iter().filter(|it| it.revision > since && it.rollout != rollout.name);
            later
                .filter_map(|it| documents.get(&it.revision))
                .any(|other| other.shared_package(&rollout).is_some())
        };
        let is_same = |revision| documents.get(&revision).is_some_and(|it| **it == rollout);
        let running = (journal.job.as_ref())
            .filter(|job| {
                is_same(job.revision) && (job.failure().is_some() || !is_contested(job.revision))
            })
            .map(|job| job.revision);
        if let Some(queued) =
            journal.queue.iter().find(|it| it.rollout == rollout.name).map(|it| it.revision)
        {
            if is_same(queued) && !is_contested(queued) {
                for request in journal.queue.iter_mut().filter(|it| it.revision == queued) {
                    request.may_interrupt |= may_interrupt;
                    request.after_failure_of = after_failure_of;
                }
                return queued;
            }
            journal.end(queued, Ending::Replaced);
        }
        if let Some(running) = running {
            if let Some(job) = &mut journal.job {
                job.forbids_interrupt &= !may_interrupt;
            }
            return running;
        }
        let revision = Revision(journal.last_revision.0.saturating_add(1));
        journal.last_revision = revision;
        let name = rollout.name.clone();
        journal.queue.push(QueueEntry { rollout: name, revision, may_interrupt, after_failure_of });
        documents.insert(revision, Arc::new(rollout));
        revision
    }
}
