//! What the journal keeps of a job or a queued Rollout when it ends.

use jiff::Timestamp;

use super::journal::{
    Change, Ending, FailureReason, GrantState, Installed, Journal, LocalState, Progress, Revision,
    Target, Unsettled,
};
use crate::model::names::Name;
use crate::model::package::Stage;

const ENDINGS_KEPT: usize = 32;

/// Ends a verified job: its packages count as installed, and its grant is closed.
pub fn finish_job(local: &mut LocalState, now: Timestamp) {
    let Some(job) = local.journal.job.take() else { return };
    for target in &job.targets {
        settle(&mut local.journal, &job.rollout, target, now);
    }
    complete_revision(local, job.revision);
    if let Some(grant) = &mut local.journal.grant {
        grant.state = GrantState::Closed;
    }
}

/// Ends a job early. The packages that it finished count as installed, and those that it left half
/// done as unsettled.
pub fn abandon_job(journal: &mut Journal, now: Timestamp) {
    let Some(job) = journal.job.take() else { return };
    let failure = job.failure().map(|failure| failure.reason);
    for target in job.targets.iter().filter(|target| target.touched) {
        let unfinished = job.tasks.iter().find(|task| {
            task.progress != Progress::Complete && task.packages.contains(&target.name)
        });
        match unfinished {
            Some(task) if task.stage != Stage::Verify => {
                let unsettled = Unsettled {
                    rollout: job.rollout.clone(),
                    target: target.clone(),
                    stage: task.stage,
                    reason: failure.unwrap_or(FailureReason::Aborted),
                    since: now,
                };
                journal.unsettled.insert(target.name.clone(), unsettled);
            }
            _ => settle(journal, &job.rollout, target, now),
        }
    }
    let ending = if failure.is_some() { Ending::Failed } else { Ending::Replaced };
    end_revision(journal, job.revision, ending);
}

/// Records that the change to one package is done.
pub fn settle(journal: &mut Journal, rollout: &Name, target: &Target, since: Timestamp) {
    let Target { name, version, revision, change, content, .. } = target.clone();
    journal.unsettled.remove(&name);
    if change == Change::Uninstall {
        journal.installed.remove(&name);
    } else {
        let rollout = rollout.clone();
        journal.installed.insert(name, Installed { rollout, version, revision, content, since });
    }
}

/// The Rollout becomes the owner of all its packages, also of those that needed no change.
pub fn complete_revision(local: &mut LocalState, revision: Revision) {
    if let Some(rollout) = local.documents.get(&revision) {
        for package in &rollout.packages {
            if let Some(installed) = local.journal.installed.get_mut(&package.name) {
                installed.rollout = rollout.name.clone();
                installed.revision = revision;
            }
        }
    }
    end_revision(&mut local.journal, revision, Ending::Complete);
}

pub fn end_revision(journal: &mut Journal, revision: Revision, ending: Ending) {
    journal.queue.retain(|entry| entry.revision != revision);
    journal.ended.push((revision, ending));
    journal.ended.drain(..journal.ended.len().saturating_sub(ENDINGS_KEPT));
}
