//! The job: its packages and its tasks, and what can be told from them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::failure::{Failure, FailureReason};
use super::ids::{Revision, StepId};
use super::task::{Progress, Task, Work};
use crate::health::inventory::Inventory;
use crate::model::finding::Finding;
use crate::model::job_kind::JobKind;
use crate::model::names::{Name, Version};
use crate::model::package::Stage;
use crate::model::rollout::{Rollout, Verify};
use crate::model::time::{BootId, Now};

/// All the work that one Rollout has for this node.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, in a stored format")]
pub struct Job {
    pub rollout: Name,
    pub revision: Revision,
    pub verify: Verify,
    /// The faults that a repair must clear before `verify` passes.
    #[serde(rename = "mends", default, skip_serializing_if = "Vec::is_empty")]
    pub repaired_faults: Vec<Finding>,
    /// The job's packages need the node drained. See [`Job::drains`].
    #[serde(rename = "drains")]
    pub packages_drain: bool,
    pub targets: Vec<Target>,
    /// In order of execution. The last is `verify`.
    pub tasks: Vec<Task>,
    /// Set when the job begins to use its slot, and kept until the job ends.
    #[serde(rename = "slot", deserialize_with = "Option::deserialize")]
    pub baseline: Option<Baseline>,
    /// The current task's step, until its result is recorded.
    #[serde(deserialize_with = "Option::deserialize")]
    pub running: Option<StepId>,
    /// The boot that the job last saw. A different boot id means that the host has rebooted.
    pub boot: BootId,
    /// The time of the last transition. Every timer counts from it.
    pub moved: Now,
    #[serde(rename = "unaskedBoots")]
    pub unexpected_boots: u32,
    /// Fails the whole job, whatever its tasks say.
    #[serde(deserialize_with = "Option::deserialize")]
    pub halt: Option<Failure>,
    /// Nobody has allowed an interrupt, and a source that is still to be fetched may bring one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forbids_interrupt: bool,
    /// The node's drain in Slurm is ours, so the job ends only once it is lifted. The node's `Reason`
    /// is not enough to tell, because Slurm can overwrite it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub owns_slurm_drain: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub include_quarantined: bool,
}

/// The hardware as it was when the job began, which `verify` expects to find again.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Baseline {
    pub since: Timestamp,
    #[serde(rename = "baseline")]
    pub hardware: Inventory,
}

/// What a job does to one package.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub name: Name,
    pub version: Version,
    /// The document that the package's scripts come from.
    pub revision: Revision,
    pub change: Change,
    /// The version that was on the node before.
    pub previous: Option<Version>,
    /// A stage after `prepare` has started.
    pub touched: bool,
    /// The package's interrupt is done, in this job or in one that this took over from.
    #[serde(default)]
    pub interrupted: bool,
    /// The step that fetched the package's source. The job never fetches it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<StepId>,
    /// The package's `needed` check has said that there is work to do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Install,
    Upgrade,
    Configure,
    Uninstall,
    /// A failed job that this one took over from has already made the change.
    Verify,
}

impl Change {
    pub fn describe(self, name: &Name, version: &Version, previous: Option<&Version>) -> String {
        match (self, previous) {
            (Self::Upgrade, Some(previous)) => {
                format!("change {name} from {previous} to {version}")
            }
            (Self::Install | Self::Upgrade, _) => format!("install {name} {version}"),
            (Self::Configure, _) => format!("configure {name} {version}"),
            (Self::Uninstall, _) => format!("uninstall {name} {version}"),
            (Self::Verify, _) => format!("verify {name} {version}"),
        }
    }
}

impl Job {
    pub fn kind(&self) -> JobKind {
        JobKind::of(&self.rollout)
    }

    /// Whether the job has gone past `prepare`, so that it may have changed the node.
    pub fn has_begun(&self) -> bool {
        self.baseline.is_some()
    }

    pub fn target(&self, package: &Name) -> Option<&Target> {
        self.targets.iter().find(|target| target.name == *package)
    }

    /// Whether a stage of the package has completed, in this job or in one that it took over from. The
    /// later stages may need the files that it left.
    pub fn has_completed_stage_of(&self, package: &Name) -> bool {
        self.tasks.iter().any(|task| {
            matches!(task.work, Work::Script { .. })
                && task.packages.contains(package)
                && (task.progress == Progress::Complete || task.recheck)
        })
    }

    /// The first task that is not complete.
    pub fn current(&self) -> Option<&Task> {
        self.tasks.iter().find(|task| task.progress != Progress::Complete)
    }

    pub fn current_mut(&mut self) -> Option<&mut Task> {
        self.tasks.iter_mut().find(|task| task.progress != Progress::Complete)
    }

    /// Whether the job has begun and may never end by itself: it has failed, or Slurm does not take
    /// the verified node back.
    pub fn may_be_stuck(&self) -> bool {
        self.has_begun() && (self.failure().is_some() || self.is_verified())
    }

    /// The reboot that an operator has added to this job, unless it is done or has failed.
    pub fn requested_reboot(&self) -> Option<&Task> {
        self.current().filter(|task| task.is_requested_reboot() && task.failure().is_none())
    }

    /// Whether the node is verified, and the job waits only for its scheduler to take it back.
    pub fn is_verified(&self) -> bool {
        self.current().is_none()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.halt.as_ref().or_else(|| self.tasks.iter().find_map(Task::failure))
    }

    /// Whether the job has failed and will not go on by itself. One that failed at `verify` does go
    /// on, if the hardware returns.
    pub fn needs_retry(&self) -> bool {
        self.failure().is_some_and(|failure| failure.reason != FailureReason::Hardware)
    }

    /// Whether a task that is still to start reboots the node or restarts services.
    pub fn will_interrupt(&self) -> bool {
        let is_remaining =
            |task: &Task| task.progress != Progress::Complete && !task.asked_for_reboot();
        self.tasks.iter().any(|task| task.stage == Stage::Interrupt && is_remaining(task))
    }

    /// Whether the job's plan shows that an interrupt was allowed. It shows that only if the job has
    /// one, or fetches a source that could bring one.
    pub fn may_interrupt(&self) -> bool {
        let fetches = self.tasks.iter().any(|task| task.work == Work::Fetch);
        self.will_interrupt() || (fetches && !self.forbids_interrupt)
    }

    /// Whether `rollout` is this job's own, or names a package that it works on.
    pub fn overlaps(&self, rollout: &Rollout) -> bool {
        rollout.name == self.rollout
            || self.targets.iter().any(|target| rollout.package(&target.name).is_some())
    }

    /// Whether the job runs no step, and starts none until it gets a slot or an operator acts.
    pub fn is_at_rest(&self) -> bool {
        self.running.is_none() && (!self.has_begun() || self.may_be_stuck())
    }

    pub fn is_aborted(&self) -> bool {
        self.halt.as_ref().is_some_and(|halt| halt.reason == FailureReason::Aborted)
    }

    /// Whether the job was stopped for an operator to decide, and did not just run out of attempts.
    pub fn awaits_decision(&self) -> bool {
        self.halt.is_some() || self.tasks.iter().any(Task::is_held)
    }

    pub fn self_test(&self) -> Option<&Task> {
        self.tasks.iter().find(|task| task.work == Work::SelfTest)
    }

    pub fn has_failed_self_test(&self) -> bool {
        self.self_test().is_some_and(|task| task.failure().is_some())
    }

    pub fn has_unfinished_self_test(&self) -> bool {
        self.self_test().is_some_and(|task| task.progress != Progress::Complete)
    }

    /// Whether the job has an unfinished self-test, and no step is running.
    pub fn awaits_self_test(&self) -> bool {
        self.running.is_none() && self.has_unfinished_self_test()
    }

    /// Whether the node must be drained for the job.
    pub fn drains(&self) -> bool {
        self.packages_drain || self.tasks.iter().any(Task::is_requested_reboot)
    }

    /// Whether the job's steps must find the GPU driver unused.
    pub fn needs_idle_driver(&self) -> bool {
        self.drains() && self.has_begun()
    }
}
