//! What a queued Rollout will do to this node, found by playing the queue forward.

use serde::{Deserialize, Serialize};

use super::journal::{Change, Job, LocalState, Progress, Revision};
use super::lifecycle::{self, Observed};
use super::transition::Transition;
use crate::model::names::{Name, Version};
use crate::model::package::Stage;
use crate::model::time::{BootId, Now};

/// `agent apply --dry-run -o json` prints one for each Rollout.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DryRun {
    pub rollout: Name,
    pub changes: Vec<PlannedChange>,
    pub stages: Vec<PlannedStage>,
    pub interrupts: bool,
    /// The jobs that must end first.
    pub behind: Vec<EarlierJob>,
    /// The Rollout of the failed job whose slot this one inherits.
    pub takes_over: Option<Name>,
    /// The revision to follow, unless there is nothing to do.
    pub revision: Option<Revision>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EarlierJob {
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

impl DryRun {
    /// Plays `local` forward as if every job succeeded, until `revision` has begun or been skipped.
    pub(super) fn play(
        local: &mut LocalState,
        rollout: Name,
        revision: Revision,
        boot: &BootId,
        now: Now,
    ) -> Self {
        let mut dry_run = Self {
            rollout,
            changes: Vec::new(),
            stages: Vec::new(),
            interrupts: false,
            behind: Vec::new(),
            takes_over: None,
            revision: None,
        };
        let seen = Observed { now, boot, shutting_down: false, step: None, hardware: None };
        // An interrupt that is not allowed must be shown, not refused.
        for entry in &mut local.journal.queue {
            entry.may_interrupt = true;
        }
        while local.journal.queue.iter().any(|entry| entry.revision == revision) {
            let job = local.journal.job.as_ref();
            let next = match job {
                Some(job) => lifecycle::successor(local, job),
                None => local.journal.queue.first(),
            };
            let transition =
                next.map_or(Transition::Finish, |entry| lifecycle::begin(local, entry, &seen));
            match (&transition, job) {
                (Transition::Finish, Some(job)) => dry_run.behind.push(EarlierJob {
                    rollout: job.rollout.clone(),
                    interrupts: job.will_interrupt(),
                }),
                (Transition::Begin(new), Some(old))
                    if new.revision == revision && old.has_begun() =>
                {
                    dry_run.takes_over = Some(old.rollout.clone());
                }
                _ => {}
            }
            transition.apply(local, boot, now);
        }
        if let Some(job) = local.journal.job.as_ref().filter(|job| job.revision == revision) {
            dry_run.describe(job);
        }
        dry_run
    }

    fn describe(&mut self, job: &Job) {
        self.interrupts = job.will_interrupt();
        self.changes.extend(job.targets.iter().map(|target| PlannedChange {
            name: target.name.clone(),
            version: target.version.clone(),
            previous: target.previous.clone(),
            change: target.change,
        }));
        let remaining = job.tasks.iter().filter(|task| task.progress != Progress::Complete);
        self.stages.extend(remaining.map(|task| PlannedStage {
            stage: task.stage,
            packages: task.packages.clone(),
            interrupt: task.work.interruption(),
        }));
    }
}
