//! Everything that must survive a restart or a reboot. These types are the stored format.
//!
//! Anyone may read the journal, so it holds no script, `env` or `config`. It refers to those by
//! [`Revision`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::requests::NodeRequests;
use crate::health::inventory::Inventory;
use crate::model::finding::Finding;
use crate::model::hold::Hold;
use crate::model::names::{Name, ServiceName, Version};
use crate::model::package::content::Content;
use crate::model::package::{IfKilled, Package, Stage};
use crate::model::period::Period;
use crate::model::rollout::{Rollout, Verify};
use crate::model::time::{BootId, Now};
use crate::text;

/// Numbers each Rollout document that this node has accepted.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Revision(pub u64);

/// Numbers each process that this node has started for maintenance.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct StepId(pub u64);

/// The journal, with the documents that it refers to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct LocalState {
    pub journal: Journal,
    pub documents: BTreeMap<Revision, Arc<Rollout>>,
    /// By the step that fetched it.
    pub contents: BTreeMap<StepId, Arc<Content>>,
}

impl LocalState {
    pub fn package(&self, revision: Revision, name: &Name) -> Option<&Package> {
        self.documents.get(&revision)?.package(name)
    }

    pub fn content(&self, id: Option<StepId>) -> Option<&Content> {
        Some(self.contents.get(&id?)?)
    }

    /// With what was fetched for it.
    pub fn installed_package(&self, name: &Name) -> Option<Package> {
        let installed = self.journal.installed.get(name)?;
        Some(self.package(installed.revision, name)?.filled(self.content(installed.content)))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub last_revision: Revision,
    pub last_step: StepId,
    pub installed: BTreeMap<Name, Installed>,
    /// Packages that a job changed and did not finish. They are in no known state.
    pub unsettled: BTreeMap<Name, Unsettled>,
    /// The attribute makes the key required: a damaged one must not read as "none".
    #[serde(deserialize_with = "Option::deserialize")]
    pub job: Option<Job>,
    pub queue: Vec<QueueEntry>,
    /// How the latest revisions ended, for an `apply` that is waiting to hear.
    pub ended: Vec<(Revision, Ending)>,
    /// The latest slot that a coordinator offered. A node on its own has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// The coordinator's latest order to retry that has been dealt with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_order: Option<u64>,
    /// The revisions in the job and the queue that a coordinator asked for. An agent that stands
    /// alone must not take a slot for them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub coordinated: BTreeSet<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[serde(default, skip_serializing_if = "NodeRequests::is_empty")]
    pub petitions: NodeRequests,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub number: u64,
    pub state: GrantState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantState {
    /// Written before the claim is sent. So a claim that the journal lacks means a lost journal.
    Wanted,
    Claimed,
    /// The job has ended, or the coordinator has taken the slot back.
    Closed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Installed {
    pub rollout: Name,
    pub version: Version,
    pub revision: Revision,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<StepId>,
    pub since: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unsettled {
    pub rollout: Name,
    pub target: Target,
    pub stage: Stage,
    pub reason: Reason,
    pub since: Timestamp,
}

/// A Rollout that waits for its turn.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueEntry {
    pub rollout: Name,
    pub revision: Revision,
    pub may_interrupt: bool,
    /// The job that had already failed when this was asked for.
    pub after_failure_of: Option<Revision>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// A later revision took its place.
    Replaced,
    /// It failed, and a later revision took its place or a person dropped it.
    Failed,
    /// By its turn it needed an interrupt that nobody had allowed.
    Refused,
}

/// All the work that one Rollout has for this node.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub rollout: Name,
    pub revision: Revision,
    pub verify: Verify,
    #[serde(rename = "mends", default, skip_serializing_if = "Vec::is_empty")]
    pub repaired_faults: Vec<Finding>,
    pub drains: bool,
    pub targets: Vec<Target>,
    /// In order of execution. The last is `verify`, and completing it ends the job.
    pub tasks: Vec<Task>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub slot: Option<Slot>,
    /// The current task's step, until its result is recorded.
    #[serde(deserialize_with = "Option::deserialize")]
    pub running: Option<StepId>,
    /// The boot in which `moved` was read.
    pub boot: BootId,
    /// The last transition. Every timer counts from it.
    pub moved: Now,
    pub unasked_boots: u32,
    /// Fails the whole job, whatever its tasks say.
    #[serde(deserialize_with = "Option::deserialize")]
    pub halt: Option<Fault>,
    /// Nobody has allowed an interrupt, and a source that is still to be fetched may bring one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forbids_interrupt: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub since: Timestamp,
    pub baseline: Inventory,
}

/// What a job does to one package.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub name: Name,
    pub version: Version,
    /// The document that its scripts come from.
    pub revision: Revision,
    pub change: Change,
    /// The version that was on the node before.
    pub previous: Option<Version>,
    /// A stage after `prepare` has started.
    pub touched: bool,
    /// Its interrupt is done, in this job or in one that this took over from.
    #[serde(default)]
    pub interrupted: bool,
    /// What was fetched from its source. It does not change for the rest of the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<StepId>,
    /// Its `needed` check has said so.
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
    /// The job that failed before this one did all the rest.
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

/// One stage of one package, or a stage that several share.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub stage: Stage,
    pub packages: Vec<Name>,
    pub work: Work,
    pub attempts: u32,
    pub progress: Progress,
    /// Starts that count against `attempts`.
    pub tries: u32,
    pub kills: u32,
    /// It was complete before a boot that may have lost its files. Only its check runs.
    pub recheck: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Work {
    /// This and the next find something out, and the job is then planned again.
    Fetch,
    Needed,
    Script {
        has_check: bool,
        if_killed: IfKilled,
    },
    Restart {
        services: BTreeSet<ServiceName>,
        timeout: Period,
    },
    Reboot,
    Verify,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "the contract names the states")]
pub enum Progress {
    Pending,
    InProgress,
    Erroring { fault: Fault, failed: bool },
    Complete,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fault {
    pub reason: Reason,
    /// Our own words, never a step's output: that may hold secrets.
    pub detail: String,
}

impl Fault {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Exit,
    Timeout,
    Killed,
    Hardware,
    Aborted,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Journal {
    pub fn next_step(&self) -> StepId {
        StepId(self.last_step.0.saturating_add(1))
    }

    /// The revisions whose documents are still needed.
    pub fn revisions(&self) -> BTreeSet<Revision> {
        let of_job = self
            .job
            .iter()
            .flat_map(|job| job.targets.iter().map(|target| target.revision).chain([job.revision]));
        (self.installed.values().map(|it| it.revision))
            .chain(self.unsettled.values().map(|it| it.target.revision))
            .chain(self.queue.iter().map(|it| it.revision))
            .chain(of_job)
            .collect()
    }

    /// The fetched contents that are still needed, if only for an uninstall.
    pub fn contents(&self) -> BTreeSet<StepId> {
        let targets = self
            .job
            .iter()
            .flat_map(|job| &job.targets)
            .chain(self.unsettled.values().map(|it| &it.target));
        targets
            .map(|it| it.content)
            .chain(self.installed.values().map(|it| it.content))
            .flatten()
            .collect()
    }

    pub fn holds_slot(&self) -> bool {
        self.grant.map_or(self.has_begun(), |grant| grant.state == GrantState::Claimed)
    }

    pub fn is_claimed(&self) -> bool {
        self.grant.is_some_and(|grant| grant.state == GrantState::Claimed)
    }

    /// Whether the job's next move takes a slot. Verifying takes none, so that a node which was set
    /// aside can come back by itself.
    pub fn has_use_for_slot(&self) -> bool {
        let is_next = |job: &Job| match job.current().map(|task| task.stage) {
            Some(Stage::Prepare) | None => false,
            Some(Stage::Verify) => job.slot.is_none(),
            Some(_) => true,
        };
        self.job.as_ref().is_some_and(|job| job.failure().is_none() && is_next(job))
            && (self.hold.is_none() || self.has_begun())
    }

    /// Whether the node may have been changed and is not yet verified. A node that was set aside
    /// has begun, and holds no slot.
    pub fn has_begun(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.slot.is_some())
    }
}

impl Job {
    /// The first task that is not complete.
    pub fn current(&self) -> Option<&Task> {
        self.tasks.iter().find(|task| task.progress != Progress::Complete)
    }

    pub fn current_mut(&mut self) -> Option<&mut Task> {
        self.tasks.iter_mut().find(|task| task.progress != Progress::Complete)
    }

    pub fn failure(&self) -> Option<&Fault> {
        self.halt.as_ref().or_else(|| self.tasks.iter().find_map(Task::failure))
    }

    /// Whether a task that is still to start reboots the node or restarts services.
    pub fn will_interrupt(&self) -> bool {
        let is_ahead =
            |task: &Task| task.progress != Progress::Complete && !task.asked_for_reboot();
        self.tasks.iter().any(|task| task.stage == Stage::Interrupt && is_ahead(task))
    }

    /// Whether `rollout` is this job's own, or names a package that it works on.
    pub fn concerns(&self, rollout: &Rollout) -> bool {
        rollout.name == self.rollout
            || self.targets.iter().any(|it| rollout.package(&it.name).is_some())
    }

    /// Whether it was stopped on purpose, as opposed to having run out of attempts.
    pub fn awaits_decision(&self) -> bool {
        self.halt.is_some() || self.tasks.iter().any(Task::is_held)
    }

    /// Whether its steps must find the GPU driver unused.
    pub fn needs_idle_driver(&self) -> bool {
        self.drains && self.slot.is_some()
    }
}

impl Task {
    pub fn failure(&self) -> Option<&Fault> {
        match &self.progress {
            Progress::Erroring { fault, failed: true } => Some(fault),
            _ => None,
        }
    }

    /// Cut short under `ifKilled: hold`.
    pub fn is_held(&self) -> bool {
        matches!(self.work, Work::Script { if_killed: IfKilled::Hold, .. })
            && self.failure().is_some_and(|fault| fault.reason != Reason::Exit)
    }

    /// True however the command ended: a reboot kills the processes that would report on it.
    pub fn asked_for_reboot(&self) -> bool {
        self.work == Work::Reboot
            && matches!(self.progress, Progress::InProgress | Progress::Erroring { .. })
    }
}

impl Work {
    /// `reboot` or `restart a, b`, for an interrupt.
    pub fn interruption(&self) -> Option<String> {
        match self {
            Self::Reboot => Some("reboot".to_owned()),
            Self::Restart { services, .. } => {
                Some(format!("restart {}", text::join(services, ", ")))
            }
            Self::Fetch | Self::Needed | Self::Script { .. } | Self::Verify => None,
        }
    }
}
