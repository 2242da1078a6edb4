//! Everything that must survive a restart or a reboot. These types are the stored format.
//!
//! Anyone may read the journal, so it holds no script, `env` or `config`. It refers to those by
//! [`Revision`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use crate::model::job_kind::JobKind;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::quarantine_state::QuarantineState;
use super::requests::NodeRequests;
use super::self_tests::SelfTests;
use crate::health::inventory::Inventory;
use crate::model::finding::Finding;
use crate::model::hold::Hold;
use crate::model::names::{Name, ServiceName, Version};
use crate::model::package::content::Content;
use crate::model::package::{IfKilled, Package, Stage};
use crate::model::period::Period;
use crate::model::rollout::{Rollout, Verify};
use crate::model::time::{BootId, Now, Timer};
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
    /// What was fetched from each source, by the step that fetched it.
    pub contents: BTreeMap<StepId, Arc<Content>>,
}

impl LocalState {
    pub fn package(&self, revision: Revision, name: &Name) -> Option<&Package> {
        self.documents.get(&revision)?.package(name)
    }

    pub fn content(&self, id: Option<StepId>) -> Option<&Content> {
        Some(self.contents.get(&id?)?)
    }

    /// The package as the job's steps run it, completed with what was fetched for it.
    pub fn package_in_job(&self, job: &Job, target: &Target) -> Option<Package> {
        let content = self.content(target.content);
        let mut package = self.package(target.revision, &target.name)?.filled(content);
        // An uninstall removes the installed version, whichever version its Rollout names. It may run
        // that version's scripts, whose secrets may have moved since.
        package.version = target.version.clone();
        if let Some(declared) = self.package(job.revision, &target.name) {
            package.secret_env.extend(declared.secret_env.clone());
        }
        Some(package)
    }

    /// The installed package, completed with what was fetched for it.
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
    /// `deserialize_with` makes this key required, like those of [`Job`] that have it. A damaged key
    /// must not read as "no job", which would free the slot.
    #[serde(deserialize_with = "Option::deserialize")]
    pub job: Option<Job>,
    pub queue: Vec<QueueEntry>,
    /// How the latest revisions ended, for an `apply` that is waiting to hear.
    pub ended: Vec<(Revision, Ending)>,
    /// The latest grant from a coordinator. Read it through [`SlotState`](super::slot_state::SlotState).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// The number of the cluster's latest request to retry or abandon a job that has been handled.
    #[serde(rename = "retryOrder", default, skip_serializing_if = "Option::is_none")]
    pub retry_request: Option<u64>,
    /// The revisions in the job and the queue that a coordinator asked for. An agent that stands
    /// alone must not take a slot for them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub coordinated: BTreeSet<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_timer: Option<Timer>,
    #[serde(rename = "petitions", default, skip_serializing_if = "NodeRequests::is_empty")]
    pub requests: NodeRequests,
    #[serde(default, skip_serializing_if = "QuarantineState::is_empty")]
    pub quarantine: QuarantineState,
    /// We have drained the node in Slurm for a fault or a quarantine. Read it through
    /// [`Journal::drain_ownership`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slurm_fault_drain: bool,
    /// When Slurm was last asked, someone else had the node drained or down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slurm_drained_by_other: bool,
    #[serde(default, skip_serializing_if = "SelfTests::is_empty")]
    pub self_tests: SelfTests,
}

/// What the journal knows of the node's drain in Slurm, whose `Reason` Slurm can overwrite.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DrainOwnership {
    /// The drain is ours, and the job ends only once Slurm has the node back.
    pub by_job: bool,
    /// The drain is ours, and stays until the node is ready.
    pub for_fault: bool,
    /// The journal has a quarantine or a release. If it has neither, it was lost, and a quarantine
    /// in Slurm's `Reason` stands.
    pub knows_quarantine: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub number: u64,
    pub state: GrantState,
    /// The controller may power-cycle the node under this grant.
    #[serde(default, rename = "powerCycles", skip_serializing_if = "std::ops::Not::not")]
    pub power_cycles: bool,
}

impl Grant {
    /// The number of every FleetLock grant, since that protocol has none.
    pub const UNNUMBERED: u64 = 0;

    pub fn new(number: u64, state: GrantState) -> Self {
        Self { number, state, power_cycles: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantState {
    /// Written before the claim is sent, so a claim that the journal lacks means a lost journal.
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
    pub reason: FailureReason,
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
    /// The job failed, and a later revision took its place or an operator dropped it.
    Failed,
    /// When its turn came, it needed an interrupt that nobody had allowed.
    Refused,
}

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
    /// The stage completed before a boot that may have lost its files, so only its check runs.
    pub recheck: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Work {
    /// Fetches the package's source. The job is then planned again.
    Fetch,
    /// Runs the package's `needed` check. The job is then planned again.
    Needed,
    /// Finds out, before the node is drained, that the package's `secretEnv` can be read.
    Secrets,
    Script {
        has_check: bool,
        if_killed: IfKilled,
    },
    Restart {
        services: BTreeSet<ServiceName>,
        timeout: Period,
    },
    Reboot,
    /// Runs between two `Verify` tasks: the GPUs must be ready for it, and still be sound after it.
    SelfTest,
    Verify,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Progress {
    Pending,
    InProgress,
    Erroring {
        #[serde(rename = "fault")]
        failure: Failure,
        /// No attempt is left, so the job has failed.
        failed: bool,
    },
    Complete,
}

/// Why a task did not complete.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub reason: FailureReason,
    /// Never a step's output, which may hold secrets.
    pub detail: String,
    /// The exit code of a stage's `run`, if there is no more to say than that.
    #[serde(default, rename = "exitCode", skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The package's step that failed. `detail` then names the package and the stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<StepId>,
}

impl Failure {
    pub fn new(reason: FailureReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), exit_code: None, step: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureReason {
    Exit,
    Timeout,
    Killed,
    Hardware,
    Aborted,
}

impl fmt::Display for FailureReason {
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
        let installed = self.installed.values().map(|installed| installed.revision);
        let changing = self.unfinished_targets().map(|target| target.revision);
        installed.chain(changing).chain(self.open_revisions()).collect()
    }

    /// The fetched contents that are still needed, if only for an uninstall.
    pub fn contents(&self) -> BTreeSet<StepId> {
        let installed = self.installed.values().map(|installed| installed.content);
        let changing = self.unfinished_targets().map(|target| target.content);
        installed.chain(changing).flatten().collect()
    }

    fn unfinished_targets(&self) -> impl Iterator<Item = &Target> {
        let unsettled = self.unsettled.values().map(|unsettled| &unsettled.target);
        self.job.iter().flat_map(|job| &job.targets).chain(unsettled)
    }

    pub fn is_idle(&self) -> bool {
        self.job.is_none() && self.queue.is_empty()
    }

    /// The revisions of the job and of the queue.
    pub fn open_revisions(&self) -> impl Iterator<Item = Revision> {
        let queued = self.queue.iter().map(|entry| entry.revision);
        self.job.iter().map(|job| job.revision).chain(queued)
    }

    pub fn drain_ownership(&self) -> DrainOwnership {
        DrainOwnership {
            by_job: self.job.as_ref().is_some_and(|job| job.owns_slurm_drain),
            for_fault: self.slurm_fault_drain,
            knows_quarantine: !self.quarantine.decisions.is_empty(),
        }
    }

    pub(super) fn set_drain_ownership(&mut self, owned: DrainOwnership) {
        self.slurm_fault_drain = owned.for_fault;
        if let Some(job) = &mut self.job {
            job.owns_slurm_drain = owned.by_job;
        }
    }

    pub fn failed_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.failure().is_some())
    }

    /// The job, if the node has requested it for itself.
    pub fn requested_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.kind().is_requested_by_node())
    }

    /// A request's package installs nothing, so it is forgotten once its job has ended.
    pub(super) fn set_requests(&mut self, requests: NodeRequests) {
        self.quarantine.is_due = requests.needs_person.is_some()
            && (self.quarantine.is_due || self.requests.needs_person.is_none());
        self.requests = requests;
        if self.requested_job().is_none() {
            self.installed.retain(|name, _| JobKind::of(name) == JobKind::Rollout);
            self.unsettled.retain(|name, _| JobKind::of(name) == JobKind::Rollout);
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

impl Task {
    pub fn new(stage: Stage, packages: Vec<Name>, work: Work, attempts: u32) -> Self {
        let progress = Progress::Pending;
        Self { stage, packages, work, attempts, progress, tries: 0, kills: 0, recheck: false }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.progress {
            Progress::Erroring { failure, failed: true } => Some(failure),
            _ => None,
        }
    }

    /// Whether a job that drains may start this task only on an empty node.
    pub fn needs_drain(&self) -> bool {
        self.work == Work::SelfTest
            || !matches!(self.stage, Stage::Prepare | Stage::PostInterrupt | Stage::Verify)
    }

    /// Whether `agent reboot` has added this task to a job. Every other reboot is for a package.
    pub fn is_requested_reboot(&self) -> bool {
        self.work == Work::Reboot && self.packages.is_empty()
    }

    pub fn holds_if_killed(&self) -> bool {
        matches!(self.work, Work::Script { if_killed: IfKilled::Hold, .. })
    }

    /// Whether the task was cut short under `ifKilled: hold`, so that only an operator may rerun it.
    pub fn is_held(&self) -> bool {
        self.holds_if_killed()
            && self.failure().is_some_and(|failure| failure.reason != FailureReason::Exit)
    }

    /// Whether the reboot command has been started. How it ended does not matter, because a reboot
    /// kills the processes that would report on it.
    pub fn asked_for_reboot(&self) -> bool {
        self.work == Work::Reboot
            && matches!(self.progress, Progress::InProgress | Progress::Erroring { .. })
    }
}

impl Work {
    /// Whether the work is a process under a supervisor. The engine does the rest by itself.
    pub fn is_step(&self) -> bool {
        !matches!(self, Self::Secrets | Self::Verify)
    }

    /// `reboot` or `restart a, b`, for an interrupt.
    pub fn interruption(&self) -> Option<String> {
        match self {
            Self::Reboot => Some("reboot".to_owned()),
            Self::Restart { services, .. } => {
                Some(format!("restart {}", text::join(services, ", ")))
            }
            Self::Fetch
            | Self::Needed
            | Self::Secrets
            | Self::Script { .. }
            | Self::SelfTest
            | Self::Verify => None,
        }
    }
}
