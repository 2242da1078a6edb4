//! What `agent status` says about maintenance. It is derived from the journal, and never stored.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::{
    Failure, FailureReason, Installed, Job, Journal, Progress, StepId, Target, Task, Unsettled,
};
use super::quarantine;
use super::requests::Trigger;
use super::slot_state::SlotState;
use super::wait::WaitReason;
use crate::model::hold::Hold;
use crate::model::names::{Name, Version};
use crate::model::package::Stage;
use crate::model::quarantine::Quarantine;
use crate::model::self_test::LastSelfTest;
use crate::model::time::BootId;
use crate::model::wait::WaitCode;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub holds_slot: bool,
    /// Completes "Waiting for ...". Programs should read `waiting_code`.
    pub waiting_for: Option<String>,
    pub waiting_code: Option<WaitCode>,
    pub waiting_since: Option<Timestamp>,
    pub waiting_until: Option<Timestamp>,
    pub job: Option<JobView>,
    /// Rollouts that wait for their turn.
    pub queued: Vec<Name>,
    pub packages: Vec<PackageView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,
    /// The quarantine is for a failed self-test, and ends when one passes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quarantined_for_self_test: bool,
    /// A repair, a reboot or a self-test that the node has asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestView>,
    /// The recent repairs, which count towards `repair.maxRepairs`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<RepairView>,
    /// Why the node will not repair its fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs_person: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub self_test: Option<LastSelfTest>,
    /// Someone has asked for a self-test, which has no result yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_self_test: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RequestView {
    pub rollout: String,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RepairView {
    pub at: Timestamp,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobView {
    pub rollout: Name,
    pub failed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PackageView {
    pub rollout: Name,
    pub name: Name,
    pub version: Version,
    pub stage: Stage,
    pub state: State,
    pub reason: Option<FailureReason>,
    pub failed: bool,
    pub detail: Option<String>,
    /// The step that failed, as `agent logs --step` takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<StepId>,
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    InProgress,
    Erroring,
    Complete,
}

impl State {
    /// `in_progress`, `erroring (exit)`, `erroring (exit), failed`.
    pub fn in_words(self, reason: Option<FailureReason>, failed: bool) -> String {
        let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!("{self}{reason}{}", if failed { ", failed" } else { "" })
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl View {
    pub fn of(journal: &Journal) -> Self {
        let requests = &journal.requests;
        Self {
            holds_slot: SlotState::of(journal).is_held(),
            job: journal.job.as_ref().map(|job| JobView {
                rollout: job.rollout.clone(),
                failed: job.failure().is_some(),
            }),
            queued: journal.queue.iter().map(|entry| entry.rollout.clone()).collect(),
            packages: packages(journal),
            hold: journal.hold.clone(),
            quarantine: journal.quarantine.in_force(),
            quarantined_for_self_test: journal.quarantine.ends_with_self_test(),
            request: requests.open.as_ref().map(|request| RequestView {
                rollout: request.name().into(),
                reason: request.reason.clone(),
            }),
            repairs: requests
                .begun_by(Trigger::Fault)
                .map(|repair| RepairView { at: repair.at, reason: repair.reason.clone() })
                .collect(),
            needs_person: requests.needs_person.clone(),
            self_test: journal.self_tests.last.clone(),
            awaits_self_test: journal.self_tests.asked.is_some(),
            ..Self::default()
        }
    }

    /// A journal that cannot be read may have been in the middle of any job, so it keeps the slot.
    pub fn of_unusable_journal() -> Self {
        Self { holds_slot: true, ..Self::default() }
    }

    /// The view when no daemon is running. `boot` is the current boot id, if it can be read.
    pub fn at_rest(journal: &Journal, boot: Option<&BootId>) -> Self {
        let view = Self::of(&with_killed_steps(journal, boot));
        let Some(job) = &journal.job else {
            if let Some(reason) =
                quarantine::wait_reason(journal).filter(|_| view.request.is_none())
            {
                return view.waiting(&reason, reason.since());
            }
            if view.queued.is_empty() && view.request.is_none() {
                return view;
            }
            return view.waiting(&WaitReason::DaemonStopped, None);
        };
        let asked_for_reboot = job.current().is_some_and(Task::asked_for_reboot);
        let reason = if asked_for_reboot && boot != Some(&job.boot) {
            WaitReason::DaemonStopped
        } else if job.needs_retry() {
            WaitReason::JobFailed
        } else if asked_for_reboot && job.failure().is_none() {
            // With no daemon to ask again, the wait has no deadline.
            WaitReason::Reboot { until: None }
        } else {
            WaitReason::DaemonStopped
        };
        view.waiting(&reason, Some(job.moved.wall))
    }

    pub fn waiting(self, reason: &WaitReason, since: Option<Timestamp>) -> Self {
        Self {
            waiting_for: Some(reason.to_string()),
            waiting_code: Some(reason.code()),
            waiting_since: since,
            waiting_until: reason.until(),
            ..self
        }
    }
}

/// No step survives a boot, though the daemon may have been stopped before it could record that.
fn with_killed_steps(journal: &Journal, boot: Option<&BootId>) -> Journal {
    let mut journal = journal.clone();
    if let Some(job) = &mut journal.job
        && job.running.is_some()
        && boot.is_some_and(|boot| *boot != job.boot)
    {
        for task in &mut job.tasks {
            if task.progress == Progress::InProgress && !task.asked_for_reboot() {
                let failure = Failure::new(FailureReason::Killed, "the host went down");
                task.progress = Progress::Erroring { failure, failed: false };
            }
        }
    }
    journal
}

/// The job's packages in its own order, and then the others by name.
fn packages(journal: &Journal) -> Vec<PackageView> {
    let mut others = BTreeMap::new();
    for (name, Installed { rollout, version, since, .. }) in &journal.installed {
        let view = PackageView::new(rollout, name, version, Stage::Verify, State::Complete);
        others.insert(name, PackageView { since: Some(*since), ..view });
    }
    for (name, Unsettled { rollout, target, stage, reason, since }) in &journal.unsettled {
        let failure = Failure::new(*reason, "left unfinished by a job that failed");
        let view = PackageView::new(rollout, name, &target.version, *stage, State::Pending);
        others.insert(name, PackageView { since: Some(*since), ..view.erroring(&failure, true) });
    }
    let mut views = Vec::new();
    if let Some(job) = &journal.job {
        for target in &job.targets {
            others.remove(&target.name);
            views.push(in_job(job, target));
        }
    }
    views.extend(others.into_values());
    views
}

fn in_job(job: &Job, target: &Target) -> PackageView {
    let view =
        |stage, state| PackageView::new(&job.rollout, &target.name, &target.version, stage, state);
    let remaining = || {
        let own = job.tasks.iter().filter(|task| task.packages.contains(&target.name));
        own.filter(|task| task.progress != Progress::Complete)
    };
    // After an unexpected boot, an earlier stage may await its recheck while a later one is erroring.
    let task = (remaining().find(|task| task.failure().is_some()))
        .or_else(|| remaining().find(|task| !task.recheck || task.progress != Progress::Pending))
        .or_else(|| remaining().next());
    let Some(task) = task else { return view(Stage::Verify, State::Complete) };
    let is_current = job.current().is_some_and(|current| current.packages.contains(&target.name));
    let pending = view(task.stage, State::Pending);
    let view = match (&job.halt, &task.progress) {
        (Some(failure), _) if is_current => pending.erroring(failure, true),
        (_, Progress::Erroring { failure, failed }) => pending.erroring(failure, *failed),
        (_, Progress::InProgress) => view(task.stage, State::InProgress),
        _ => return pending,
    };
    PackageView { since: Some(job.moved.wall), ..view }
}

impl PackageView {
    fn new(rollout: &Name, name: &Name, version: &Version, stage: Stage, state: State) -> Self {
        Self {
            rollout: rollout.clone(),
            name: name.clone(),
            version: version.clone(),
            stage,
            state,
            reason: None,
            failed: false,
            detail: None,
            step: None,
            since: None,
        }
    }

    fn erroring(self, failure: &Failure, failed: bool) -> Self {
        let (reason, detail) = (Some(failure.reason), Some(failure.detail.clone()));
        Self { state: State::Erroring, reason, failed, detail, step: failure.step, ..self }
    }
}
