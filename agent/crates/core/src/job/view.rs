//! What `agent status` says about maintenance. It is derived from the journal, and never stored.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::{Fault, Job, Journal, Progress, Reason, Target, Task};
use super::requests::Trigger;
use super::waiting::Waiting;
use crate::model::hold::Hold;
use crate::model::names::{Name, Version};
use crate::model::package::Stage;
use crate::model::time::BootId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub holds_slot: bool,
    pub waiting_for: Option<String>,
    pub waiting_since: Option<Timestamp>,
    pub job: Option<JobView>,
    /// Rollouts that wait for their turn.
    pub queued: Vec<Name>,
    pub packages: Vec<PackageView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// A repair or a reboot that the node has asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestView>,
    /// Those that count towards the limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<RepairView>,
    /// Why the node will not repair its fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs_person: Option<String>,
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
    pub reason: Option<Reason>,
    pub failed: bool,
    pub detail: Option<String>,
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
    pub fn in_words(self, reason: Option<Reason>, failed: bool) -> String {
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
        let (job, petitions) = (journal.job.as_ref(), &journal.petitions);
        Self {
            holds_slot: journal.holds_slot(),
            waiting_for: None,
            waiting_since: None,
            job: job
                .map(|it| JobView { rollout: it.rollout.clone(), failed: it.failure().is_some() }),
            queued: journal.queue.iter().map(|request| request.rollout.clone()).collect(),
            packages: packages(journal),
            hold: journal.hold.clone(),
            request: petitions
                .open
                .as_ref()
                .map(|it| RequestView { rollout: it.name().into(), reason: it.reason.clone() }),
            repairs: petitions
                .begun_on(Trigger::Fault)
                .map(|it| RepairView { at: it.at, reason: it.reason.clone() })
                .collect(),
            needs_person: petitions.needs_person.clone(),
        }
    }

    /// What cannot be read may have been in the middle of anything, so it keeps the slot.
    pub fn of_unusable_journal() -> Self {
        Self { holds_slot: true, ..Self::default() }
    }

    /// The view with no engine to ask.
    pub fn at_rest(journal: &Journal, boot: Option<&BootId>) -> Self {
        let view = Self::of(&as_of(journal, boot));
        let Some(job) = &journal.job else {
            return if view.queued.is_empty() && view.request.is_none() {
                view
            } else {
                view.waiting(&Waiting::Daemon, None)
            };
        };
        let rebooting = job.current().is_some_and(Task::asked_for_reboot);
        let waiting = match job.failure() {
            _ if rebooting && boot != Some(&job.boot) => Waiting::Daemon,
            Some(fault) if fault.reason != Reason::Hardware => Waiting::Person,
            None if rebooting => Waiting::Reboot,
            _ => Waiting::Daemon,
        };
        view.waiting(&waiting, Some(job.moved.wall))
    }

    pub fn waiting(self, reason: &Waiting, since: Option<Timestamp>) -> Self {
        Self { waiting_for: Some(reason.to_string()), waiting_since: since, ..self }
    }
}

/// No step survives a boot, though the daemon may have been stopped before it could write that down.
fn as_of(journal: &Journal, boot: Option<&BootId>) -> Journal {
    let mut journal = journal.clone();
    let is_over = |job: &&mut Job| job.running.is_some() && boot.is_some_and(|it| *it != job.boot);
    let tasks = journal.job.iter_mut().filter(is_over).flat_map(|job| &mut job.tasks);
    for task in tasks.filter(|it| it.progress == Progress::InProgress && !it.asked_for_reboot()) {
        let fault = Fault::new(Reason::Killed, "the host went down");
        task.progress = Progress::Erroring { fault, failed: false };
    }
    journal
}

fn packages(journal: &Journal) -> Vec<PackageView> {
    let mut settled = BTreeMap::new();
    for (name, it) in &journal.installed {
        let view = PackageView::new(&it.rollout, name, &it.version, Stage::Verify, State::Complete);
        settled.insert(name, PackageView { since: Some(it.since), ..view });
    }
    for (name, it) in &journal.unsettled {
        let fault = Fault::new(it.reason, "left unfinished by a job that failed");
        let view =
            PackageView::new(&it.rollout, name, &it.target.version, it.stage, State::Pending);
        settled.insert(name, PackageView { since: Some(it.since), ..view.erroring(&fault, true) });
    }
    let mut views = Vec::new();
    for (job, target) in
        journal.job.iter().flat_map(|job| job.targets.iter().map(move |it| (job, it)))
    {
        settled.remove(&target.name);
        views.push(in_job(job, target));
    }
    views.extend(settled.into_values());
    views
}

fn in_job(job: &Job, target: &Target) -> PackageView {
    let view =
        |stage, state| PackageView::new(&job.rollout, &target.name, &target.version, stage, state);
    let ahead = || {
        let own = job.tasks.iter().filter(|task| task.packages.contains(&target.name));
        own.filter(|task| task.progress != Progress::Complete)
    };
    // After an unasked boot, an earlier stage may await its recheck while a later one is erroring.
    let task = (ahead().find(|task| task.failure().is_some()))
        .or_else(|| ahead().find(|task| !task.recheck || task.progress != Progress::Pending))
        .or_else(|| ahead().next());
    let Some(task) = task else { return view(Stage::Verify, State::Complete) };
    let is_current = job.current().is_some_and(|it| it.packages.contains(&target.name));
    let pending = view(task.stage, State::Pending);
    let view = match (&job.halt, &task.progress) {
        (Some(fault), _) if is_current => pending.erroring(fault, true),
        (_, Progress::Erroring { fault, failed }) => pending.erroring(fault, *failed),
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
            since: None,
        }
    }

    fn erroring(self, fault: &Fault, failed: bool) -> Self {
        let detail = Some(fault.detail.clone());
        Self { state: State::Erroring, reason: Some(fault.reason), failed, detail, ..self }
    }
}
