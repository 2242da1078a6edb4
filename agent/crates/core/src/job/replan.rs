//! The transitions that plan a new job in place of the one that the node has, or has lost.

use std::sync::Arc;

use super::journal::{Baseline, Ending, Failure, FailureReason, Job, Journal, LocalState};
use super::observation::Discovery;
use super::{ending, plan, queue};
use crate::health::inventory::Inventory;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};

pub const JOURNAL_LOST: &str = "the journal was lost in the middle of this job";

/// Takes the job's revision off the queue, and abandons the job that the node has.
pub fn begin(journal: &mut Journal, job: Job, now: Now) {
    ending::abandon_job(journal, now.wall);
    journal.queue.retain(|entry| entry.revision != job.revision);
    journal.job = Some(job);
}

/// Notes the answer of a fetch or of a `needed` check, and plans the job again with it.
pub fn record_discovery(local: &mut LocalState, discovery: &Discovery, now: Now) {
    let Some(mut job) = local.journal.job.take() else { return };
    let packages = job.current().map(|task| task.packages.clone()).unwrap_or_default();
    let step = job.running.take();
    job.targets.retain_mut(|target| {
        if !packages.contains(&target.name) {
            return true;
        }
        match discovery {
            Discovery::Content(content) => {
                target.content = step;
                if let Some(step) = step {
                    local.contents.insert(step, Arc::clone(content));
                }
            }
            Discovery::Needed(true) => target.needed = true,
            Discovery::Needed(false) => {
                ending::settle(&mut local.journal, &job.rollout, target, now.wall);
                return false;
            }
        }
        true
    });
    local.journal.job = Some(job.clone());
    plan_again(local, &job, now);
}

/// The new plan keeps the old job's boot id, so that a boot which has not been noticed yet still is.
fn plan_again(local: &mut LocalState, old: &Job, now: Now) {
    let Some(rollout) = local.documents.get(&old.revision) else { return };
    let mut job = Job {
        unexpected_boots: old.unexpected_boots,
        halt: old.halt.clone(),
        forbids_interrupt: old.forbids_interrupt,
        ..plan::job(local, rollout, old.revision, &old.boot, now)
    };
    let is_forbidden = job.forbids_interrupt && job.will_interrupt();
    if !job.has_begun() && is_forbidden {
        local.journal.job = None;
        ending::end_revision(&mut local.journal, job.revision, Ending::Refused);
    } else if !job.has_begun() && job.targets.is_empty() {
        local.journal.job = None;
        ending::complete_revision(local, job.revision);
    } else {
        if is_forbidden {
            let detail = "the job needs an interrupt that was not allowed; `agent retry` allows it";
            job.halt = Some(Failure::new(FailureReason::Aborted, detail));
            job.forbids_interrupt = false;
        }
        local.journal.job = Some(job);
    }
}

/// Lets a job with no packages take over the failed one, whose unfinished packages stay unsettled.
/// A job that has not begun has left nothing to verify, and is dropped.
pub fn give_up_failed_job(local: &mut LocalState, now: Now) {
    let failed = local.journal.failed_job().filter(|job| job.running.is_none());
    let Some(failed) = failed else { return };
    if !failed.has_begun() {
        return ending::abandon_job(&mut local.journal, now.wall);
    }
    let (rollout, boot) =
        (Rollout::empty(failed.rollout.clone(), failed.verify), failed.boot.clone());
    let revision = queue::enqueue(local, rollout.clone(), true, None);
    let job = plan::job(local, &rollout, revision, &boot, now);
    begin(&mut local.journal, job, now);
    local.journal.coordinated.insert(revision);
}

/// Recreates the job as begun and failed. Starting it over would reboot a diskless node for ever.
pub fn fail_lost_job(local: &mut LocalState, rollout: &Rollout, boot: &BootId, now: Now) {
    let revision = queue::enqueue(local, rollout.clone(), true, None);
    let job = Job {
        baseline: Some(Baseline { since: now.wall, hardware: Inventory::default() }),
        halt: Some(Failure::new(FailureReason::Killed, JOURNAL_LOST)),
        ..plan::job(local, rollout, revision, boot, now)
    };
    local.journal.queue.retain(|entry| entry.revision != revision);
    local.journal.coordinated.insert(revision);
    local.journal.job = Some(job);
}
