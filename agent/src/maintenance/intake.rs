//! Decides what becomes of a person's `apply`, `retry` and `abort`. Pure.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Settings;
use super::journal::{Books, Change, Ending, Installed, Job, Progress, Request, Revision};
use super::lifecycle::{self, Observed};
use super::transition::Transition;
use crate::host::{BootId, Now};
use crate::package::{Name, Rollout, Stage, Version};
use crate::text;

/// A request that was turned down. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// It was the wrong thing to ask.
    #[error("{0}")]
    Usage(String),
    /// It cannot be done now.
    #[error("{0}")]
    Unable(String),
}

/// What a Rollout will do to this node.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Preview {
    pub rollout: Name,
    pub changes: Vec<PlannedChange>,
    pub stages: Vec<PlannedStage>,
    pub interrupts: bool,
    /// The revision to follow, unless there is nothing to do.
    pub revision: Option<Revision>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PlannedChange {
    pub name: Name,
    pub version: Version,
    pub previous: Option<Version>,
    pub change: Change,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PlannedStage {
    pub stage: Stage,
    pub packages: Vec<Name>,
    /// `reboot` or `restart ...`, for an interrupt.
    pub interrupt: Option<String>,
}

/// Queues each Rollout that is not already queued, running or done.
pub fn submit(
    books: &mut Books,
    rollouts: Vec<Rollout>,
    may_interrupt: bool,
    boot: &BootId,
    now: Now,
) -> Vec<Preview> {
    let failed_job = books.journal.job.as_ref().filter(|job| job.failure().is_some());
    // The same file again is no answer to its own failure.
    let mut after_failure_of = failed_job
        .filter(|job| rollouts.iter().all(|rollout| rollout.name != job.rollout))
        .map(|job| job.revision);
    let seen = Observed { now, boot, shutting_down: false, step: None, hardware: None };
    let submit_one = |rollout: Rollout| {
        let name = rollout.name.clone();
        let before = books.clone();
        let revision = enqueue(books, rollout, may_interrupt, after_failure_of);
        let (job, after) = foresee(books.clone(), revision, &seen);
        let is_owner = |(package, was): (&Name, &Installed)| {
            after.journal.installed.get(package).is_some_and(|it| it.rollout == was.rollout)
        };
        let is_idle = before.journal.job.is_none() && before.journal.queue.is_empty();
        if job.is_none() && is_idle && before.journal.installed.iter().all(is_owner) {
            *books = before;
            return preview(name, None, None);
        }
        after_failure_of = after_failure_of.filter(|_| job.is_none());
        preview(name, job.as_ref(), Some(revision))
    };
    rollouts.into_iter().map(submit_one).collect()
}

/// Whether this node may do what the previews show.
pub fn admit(
    previews: &[Preview],
    may_interrupt: bool,
    settings: &Settings,
) -> Result<(), Refusal> {
    if !settings.enabled {
        return Err(Refusal::Usage(
            "this node only watches: `maintenance.enabled` is false".into(),
        ));
    }
    let Some(preview) = previews.iter().find(|it| it.interrupts && !may_interrupt) else {
        return Ok(());
    };
    let what = text::join(preview.stages.iter().filter_map(|stage| stage.interrupt.as_ref()), "; ");
    Err(Refusal::Usage(format!(
        "{} would interrupt this node ({what}); pass --allow-interrupt to let it",
        preview.rollout
    )))
}

/// A Rollout has one place in the queue, and its latest document takes it.
pub fn enqueue(
    books: &mut Books,
    rollout: Rollout,
    may_interrupt: bool,
    after_failure_of: Option<Revision>,
) -> Revision {
    let Books { journal, documents } = books;
    let is_same = |revision: &Revision| documents.get(revision).is_some_and(|it| **it == rollout);
    if let Some(queued) = journal.queue.iter_mut().find(|it| it.rollout == rollout.name) {
        if is_same(&queued.revision) {
            queued.may_interrupt |= may_interrupt;
            queued.after_failure_of = after_failure_of;
            return queued.revision;
        }
        let outdated = queued.revision;
        journal.end(outdated, Ending::Replaced);
    }
    if let Some(running) = journal.job.as_ref().map(|job| job.revision).filter(is_same) {
        return running;
    }
    let revision = Revision(journal.last_revision.0.saturating_add(1));
    journal.last_revision = revision;
    let name = rollout.name.clone();
    journal.queue.push(Request { rollout: name, revision, may_interrupt, after_failure_of });
    documents.insert(revision, Arc::new(rollout));
    revision
}

/// The job that `revision` will become if all before it goes well, and the books at that point.
fn foresee(mut books: Books, revision: Revision, seen: &Observed) -> (Option<Job>, Books) {
    for request in &mut books.journal.queue {
        request.may_interrupt = true;
    }
    loop {
        let request = match &books.journal.job {
            Some(job) if job.revision == revision => return (Some(job.clone()), books),
            Some(job) => lifecycle::successor(&books, job),
            None => books.journal.queue.first(),
        };
        let transition =
            request.map_or(Transition::Finish, |it| lifecycle::begin(&books, it, seen));
        if books.journal.queue.iter().all(|request| request.revision != revision) {
            return (None, books);
        }
        transition.apply(&mut books, seen.boot, seen.now);
    }
}

fn preview(rollout: Name, job: Option<&Job>, revision: Option<Revision>) -> Preview {
    let changes = job.iter().flat_map(|job| &job.targets).map(|target| PlannedChange {
        name: target.name.clone(),
        version: target.version.clone(),
        previous: target.previous.clone(),
        change: target.change,
    });
    let ahead =
        job.iter().flat_map(|job| &job.tasks).filter(|it| it.progress != Progress::Complete);
    let stages = ahead.map(|task| PlannedStage {
        stage: task.stage,
        packages: task.packages.clone(),
        interrupt: task.work.interruption(),
    });
    Preview {
        rollout,
        changes: changes.collect(),
        stages: stages.collect(),
        interrupts: job.is_some_and(Job::will_interrupt),
        revision,
    }
}

pub fn retry(job: Option<&Job>) -> Result<Transition, Refusal> {
    match job {
        Some(job) if job.failure().is_some() => Ok(Transition::Retry),
        Some(job) => Err(Refusal::Unable(format!("the job of {} has not failed", job.rollout))),
        None => Err(Refusal::Unable("there is no failed job to retry".into())),
    }
}

pub fn abort(job: Option<&Job>) -> Result<Transition, Refusal> {
    match job {
        Some(job) if job.slot.is_none() && job.running.is_none() && job.failure().is_some() => {
            Ok(Transition::Drop)
        }
        Some(_) => Ok(Transition::Abort),
        None => Err(Refusal::Unable("there is no job to abort".into())),
    }
}
