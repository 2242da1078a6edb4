//! Decides what becomes of what a person asks of the node. Pure.

use serde::{Deserialize, Serialize};

use super::journal::{Change, Installed, Job, Journal, LocalState, Progress, Reason, Revision};
use super::lifecycle::{self, Observed};
use super::requests::{self, NodeRequests, RebootOrder};
use super::settings::MaintenanceSettings;
use super::transition::Transition;
use crate::model::hold::Hold;
use crate::model::names::{Name, Version};
use crate::model::package::Stage;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};
use crate::text;

/// A request that was turned down. Nothing has changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CommandError {
    /// It was the wrong thing to ask.
    #[error("{0}")]
    Usage(String),
    /// It cannot be done now.
    #[error("{0}")]
    Unable(String),
}

/// What a Rollout will do to this node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DryRun {
    pub rollout: Name,
    pub changes: Vec<PlannedChange>,
    pub stages: Vec<PlannedStage>,
    pub interrupts: bool,
    /// The jobs that must end first.
    pub behind: Vec<Ahead>,
    /// The Rollout of the failed job whose slot it inherits.
    pub takes_over: Option<Name>,
    /// The revision to follow, unless there is nothing to do.
    pub revision: Option<Revision>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ahead {
    pub rollout: Name,
    pub interrupts: bool,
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
    local: &mut LocalState,
    rollouts: Vec<Rollout>,
    may_interrupt: bool,
    boot: &BootId,
    now: Now,
) -> Vec<DryRun> {
    let failed_job = local.journal.job.as_ref().filter(|job| job.failure().is_some());
    // The same file again is no answer to its own failure.
    let is_resent =
        |revision| local.documents.get(revision).is_some_and(|it| rollouts.contains(it));
    let mut after_failure_of =
        failed_job.map(|job| &job.revision).filter(|it| !is_resent(*it)).copied();
    let seen = Observed { now, boot, shutting_down: false, step: None, hardware: None };
    let submit_one = |rollout: Rollout| {
        let before = local.clone();
        let mut preview = DryRun::of_nothing(rollout.name.clone());
        let revision = local.enqueue(rollout, may_interrupt, after_failure_of);
        // A person has asked for it now, so it no longer waits for the cluster that it came from.
        local.journal.coordinated.remove(&revision);
        let after = preview.foresee(local.clone(), revision, &seen);
        let keeps_owner = |(package, was): (&Name, &Installed)| {
            after.installed.get(package).is_some_and(|it| it.rollout == was.rollout)
        };
        let Journal { job, queue, installed, .. } = &before.journal;
        if after.job.is_none()
            && job.is_none()
            && queue.is_empty()
            && installed.iter().all(keeps_owner)
        {
            *local = before;
        } else {
            preview.revision = Some(revision);
            after_failure_of = after_failure_of.filter(|_| preview.takes_over.is_none());
        }
        preview
    };
    rollouts.into_iter().map(submit_one).collect()
}

/// Whether this node may do what the previews show. `resumes` says that the work ahead of them is
/// at rest, and would go on only because of this request.
pub fn admit(
    previews: &[DryRun],
    may_interrupt: bool,
    resumes: bool,
    settings: &MaintenanceSettings,
) -> Result<(), CommandError> {
    if !settings.enabled {
        return Err(CommandError::Usage(
            "this node only watches: `maintenance.enabled` is false".into(),
        ));
    }
    let objection = previews.iter().filter(|_| !may_interrupt).find_map(|preview| {
        let what = text::join(preview.stages.iter().filter_map(|it| it.interrupt.as_ref()), "; ");
        let ahead = preview.behind.iter().find(|it| it.interrupts && resumes);
        (preview
            .interrupts
            .then(|| format!("{} would interrupt this node ({what})", preview.rollout)))
        .or_else(|| {
            Some(format!(
                "the unfinished job of {} would resume first, and interrupt this node",
                ahead?.rollout
            ))
        })
    });
    objection.map_or(Ok(()), |it| {
        Err(CommandError::Usage(format!("{it}; pass --allow-interrupt to let it")))
    })
}

impl DryRun {
    fn of_nothing(rollout: Name) -> Self {
        Self {
            rollout,
            changes: Vec::new(),
            stages: Vec::new(),
            interrupts: false,
            behind: Vec::new(),
            takes_over: None,
            revision: None,
        }
    }

    /// Plays the queue forward, as if all went well, until `revision` has begun or been skipped.
    fn foresee(&mut self, mut local: LocalState, revision: Revision, seen: &Observed) -> Journal {
        for request in &mut local.journal.queue {
            request.may_interrupt = true;
        }
        while local.journal.queue.iter().any(|request| request.revision == revision) {
            let job = local.journal.job.as_ref();
            let request =
                job.map_or(local.journal.queue.first(), |job| lifecycle::successor(&local, job));
            let transition =
                request.map_or(Transition::Finish, |it| lifecycle::begin(&local, it, seen));
            match (&transition, job) {
                (Transition::Finish, Some(job)) => {
                    self.behind.push(Ahead {
                        rollout: job.rollout.clone(),
                        interrupts: job.will_interrupt(),
                    });
                }
                (Transition::Begin(next), Some(job))
                    if next.revision == revision && job.slot.is_some() =>
                {
                    self.takes_over = Some(job.rollout.clone());
                }
                _ => {}
            }
            transition.apply(&mut local, seen.boot, seen.now);
        }
        if let Some(job) = local.journal.job.as_ref().filter(|job| job.revision == revision) {
            self.describe(job);
        }
        local.journal
    }

    fn describe(&mut self, job: &Job) {
        self.interrupts = job.will_interrupt();
        self.changes.extend(job.targets.iter().map(|target| PlannedChange {
            name: target.name.clone(),
            version: target.version.clone(),
            previous: target.previous.clone(),
            change: target.change,
        }));
        let ahead = job.tasks.iter().filter(|task| task.progress != Progress::Complete);
        self.stages.extend(ahead.map(|task| PlannedStage {
            stage: task.stage,
            packages: task.packages.clone(),
            interrupt: task.work.interruption(),
        }));
    }
}

pub fn retry(job: Option<&Job>) -> Result<Transition, CommandError> {
    match job {
        Some(job) if job.failure().is_some() => Ok(Transition::Retry),
        Some(job) => {
            Err(CommandError::Unable(format!("the job of {} has not failed", job.rollout)))
        }
        None => Err(CommandError::Unable("there is no failed job to retry".into())),
    }
}

pub fn abort(job: Option<&Job>) -> Result<Transition, CommandError> {
    match job {
        Some(job) if job.slot.is_none() && job.running.is_none() && job.failure().is_some() => {
            Ok(Transition::Drop)
        }
        Some(_) => Ok(Transition::Abort),
        None => Err(CommandError::Unable("there is no job to abort".into())),
    }
}

pub fn hold(journal: &Journal, hold: Option<Hold>) -> Result<Transition, CommandError> {
    if hold.is_none() && journal.hold.is_none() {
        return Err(CommandError::Unable("there is no hold on this node".into()));
    }
    Ok(Transition::Hold(hold))
}

/// With no `reason`, it takes the order back.
pub fn reboot(
    journal: &Journal,
    reason: Option<String>,
    boot: &BootId,
    settings: &MaintenanceSettings,
) -> Result<Transition, CommandError> {
    let has_begun = journal.has_begun()
        && journal.own_job().is_some_and(|job| &*job.rollout == requests::REBOOT);
    match reason {
        Some(_) => admit(&[], true, false, settings)?,
        None if has_begun => return Err(CommandError::Unable("the reboot has begun".into())),
        None if journal.petitions.reboot.is_none() => {
            return Err(CommandError::Unable("nobody has asked for a reboot".into()));
        }
        None => {}
    }
    let reboot = reason.map(|reason| RebootOrder { reason, boot: boot.clone() });
    Ok(Transition::NodeRequests(NodeRequests { reboot, ..journal.petitions.clone() }.into()))
}

/// A Rollout that was meant to remove hardware can be edited to say so. The node's own job cannot.
pub fn accept_losses(journal: &Journal) -> Result<Transition, CommandError> {
    let failure = journal.own_job().and_then(Job::failure);
    (failure.is_some_and(|it| it.reason == Reason::Hardware).then_some(Transition::ForgetBaseline))
        .ok_or_else(|| CommandError::Unable("no job of the node's own waits for hardware".into()))
}
