//! One line of the history: a transition, described for operators. Nothing is decided from it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::{
    Change, Failure, FailureReason, Grant, GrantState, Job, LocalState, Revision, StepId, Task,
    Work,
};
use super::quarantine_state::QuarantineState;
use super::replan::JOURNAL_LOST;
use super::requests::{NodeRequest, NodeRequests};
use super::transition::Transition;
use super::view::State;
use crate::model::author::Author;
use crate::model::job_kind::JobKind;
use crate::model::names::{Name, Version};
use crate::model::package::Stage;
use crate::model::quarantine::{Decision, Source};
use crate::selftest::result::Run;
use crate::text;

const VERSION: u32 = 1;

/// What an event that is about no job has in place of a Rollout's name.
#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    Hold,
    Quarantine,
    Apply,
    Accept,
    Journal,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub version: u32,
    pub at: Timestamp,
    pub rollout: Name,
    pub packages: Vec<Name>,
    pub stage: Option<Stage>,
    pub state: Option<State>,
    pub reason: Option<FailureReason>,
    pub failed: bool,
    pub step: Option<StepId>,
    pub message: String,
    /// What the job does to each package, when it is planned and when it ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<PackageChange>,
    /// Who ran the command that caused this, and why.
    #[serde(flatten)]
    pub author: Option<Author>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PackageChange {
    pub package: Name,
    pub change: Change,
    pub from: Option<Version>,
    /// `None` for an uninstall.
    pub to: Option<Version>,
}

impl PackageChange {
    fn all_of(job: &Job) -> Vec<Self> {
        // The version of a repair or a requested reboot is only the number of its request.
        let targets = job.targets.iter().filter(|_| job.kind() == JobKind::Rollout);
        let changes = targets.map(|target| Self {
            package: target.name.clone(),
            change: target.change,
            from: target.previous.clone(),
            to: (target.change != Change::Uninstall).then(|| target.version.clone()),
        });
        changes.collect()
    }

    fn describe(&self) -> Option<String> {
        let version = self.to.as_ref().or(self.from.as_ref())?;
        Some(self.change.describe(&self.package, version, self.from.as_ref()))
    }
}

/// What happened to the job's current task.
enum TaskNews {
    /// The task keeps its state.
    Note(String),
    State(State, String),
    Error {
        failure: Failure,
        failed: bool,
    },
}

impl TaskNews {
    fn of_grant(Grant { number, state, .. }: Grant) -> Option<Self> {
        Some(Self::Note(match state {
            GrantState::Wanted => return None,
            GrantState::Claimed if number == Grant::UNNUMBERED => "was given the lock".into(),
            GrantState::Claimed => format!("claimed grant {number}"),
            GrantState::Closed => "the slot was taken back".into(),
        }))
    }

    fn of_self_test(run: &Run, before: &LocalState, after: &LocalState) -> Self {
        let message = self_test(run, before, after);
        match after.journal.failed_job() {
            Some(_) => {
                Self::Error { failure: Failure::new(FailureReason::Exit, message), failed: true }
            }
            None => Self::State(State::Complete, message),
        }
    }
}

impl Event {
    /// Describes `transition`, which led from `before` to `after`. `None` if it is not worth a line.
    pub fn of(
        transition: &Transition,
        before: &LocalState,
        after: &LocalState,
        at: Timestamp,
    ) -> Option<Self> {
        let of_revision = |revision: &Revision, message| {
            Some(Self::new(at, before.documents.get(revision)?.name.clone(), message))
        };
        let job = before.journal.job.as_ref();
        let note = |message: &str| Some(TaskNews::Note(message.into()));
        let complete = |message: &str| Some(TaskNews::State(State::Complete, message.into()));
        let news = match transition {
            Transition::Begin(job) => {
                let message =
                    if job.has_begun() { "took over the unfinished job" } else { "planned" };
                let changes = PackageChange::all_of(job);
                return Some(Self { changes, ..of_revision(&job.revision, message)? });
            }
            Transition::Skip { revision, .. } => return of_revision(revision, "nothing to do"),
            Transition::Refuse(revision) => {
                return of_revision(
                    revision,
                    "refused: it now needs an interrupt that was not allowed",
                );
            }
            Transition::JournalLost { rollout, .. } => {
                let event = Self::new(at, rollout.name.clone(), JOURNAL_LOST);
                return Some(Self { failed: true, ..event });
            }
            Transition::Hold(hold) => {
                let message = hold.as_ref().map_or_else(|| "ended".into(), ToString::to_string);
                return Self::about(Topic::Hold, message, at);
            }
            Transition::Quarantine(state) => {
                return Self::of_quarantine(&before.journal.quarantine, state, at);
            }
            Transition::CancelReboot => {
                return Self::of_request(JobKind::Reboot, "an operator cancelled the reboot", at);
            }
            Transition::RequestReboot { .. } => {
                return Self::of_request(JobKind::Reboot, "an operator asked for a reboot", at);
            }
            Transition::Requests(requests) => {
                return Self::of_requests(&before.journal.requests, requests, at);
            }
            Transition::CallOffSelfTest { cause } => return Self::of_call_off(before, cause, at),
            Transition::RecordSelfTest(run) => {
                return Self::of_request(JobKind::SelfTest, self_test(run, before, after), at);
            }
            Transition::SelfTested(run) => Some(TaskNews::of_self_test(run, before, after)),
            Transition::TakeSlot(_) => note("took the slot"),
            Transition::Start => {
                Some(TaskNews::State(State::InProgress, starting(job?.current()?)))
            }
            Transition::UndoStart => {
                Some(TaskNews::State(State::Pending, "the agent stopped before it began".into()))
            }
            Transition::Complete => complete(""),
            Transition::Found(discovery) => complete(&discovery.to_string()),
            Transition::Error { failure, failed } => {
                Some(TaskNews::Error { failure: failure.clone(), failed: *failed })
            }
            Transition::RecheckFailed { failed } => {
                let failure = Failure::new(FailureReason::Killed, "its check no longer passes");
                Some(TaskNews::Error { failure, failed: *failed })
            }
            Transition::Rebooted => complete("the host rebooted"),
            Transition::UnexpectedBoot => note("the host booted, and we had not asked it to"),
            Transition::Finish => complete("gave the slot back"),
            Transition::Grant(grant) => TaskNews::of_grant(*grant),
            Transition::Retry | Transition::RetryRequest(..) => {
                job?.failure().and_then(|_| note("retrying, as an operator asked"))
            }
            Transition::AbandonRequest(..) => {
                job?.failure().and_then(|_| note("abandoned, as an operator asked"))
            }
            Transition::RebootInJob { reason } => {
                note(&format!("a reboot was asked for: {reason}"))
            }
            Transition::CancelRebootInJob => note("an operator cancelled the reboot"),
            Transition::ForgetBaseline => note("an operator accepted the hardware as it is"),
            Transition::Drop => note("dropped, having taken no slot"),
            Transition::Requeue => note("put off until the node is released"),
            // The first two are described below, by the halt that they cause.
            Transition::Abort
            | Transition::Halt(_)
            | Transition::RebootRequested
            | Transition::RequestSelfTest(_)
            | Transition::Enqueue(_)
            | Transition::EnqueueRequested(_)
            | Transition::Withdraw(_)
            | Transition::HoldTimer(_)
            | Transition::OwnSlurmDrain(_)
            | Transition::NoteOthersDrain(_)
            | Transition::ForgetGrant => None,
        };
        let mut event = Self::of_task(news, job?, after.journal.job.as_ref(), at)?;
        match transition {
            Transition::Finish => event.changes = PackageChange::all_of(job?),
            Transition::RetryRequest(_, author) | Transition::AbandonRequest(_, author) => {
                event.author.clone_from(author);
            }
            _ => {}
        }
        Some(event)
    }

    pub fn about(topic: Topic, message: impl Into<String>, at: Timestamp) -> Option<Self> {
        Some(Self::new(at, topic.to_string().try_into().ok()?, message))
    }

    /// Names the operator whose command this was, unless the event has an author of its own.
    #[must_use]
    pub fn by(self, author: Option<Author>) -> Self {
        Self { author: self.author.or(author), ..self }
    }

    /// The message, with the changes and the author.
    pub fn in_words(&self) -> String {
        let mut words = self.message.clone();
        if !self.changes.is_empty() {
            let changes = self.changes.iter().filter_map(PackageChange::describe);
            words = format!("{words}: {}", text::join(changes, ", "));
        }
        match &self.author {
            Some(author) => format!("{words} ({author})"),
            None => words,
        }
    }

    fn of_quarantine(
        before: &QuarantineState,
        after: &QuarantineState,
        at: Timestamp,
    ) -> Option<Self> {
        let new_decision = Source::ALL.into_iter().find_map(|source| {
            let decision = after.decisions.latest(source)?;
            (before.decisions.latest(source) != Some(decision)).then_some(decision)
        });
        let message = match new_decision {
            Some(decision) if decision.quarantined => "quarantined",
            Some(_) if after.decisions.has_any() => "one of the node's two quarantines has ended",
            Some(_) => "released",
            None if before.in_force() == after.in_force() => return None,
            None if after.is_refused => "refused: too many nodes have quarantined themselves",
            None => "no longer refused by the controller",
        };
        let author = new_decision.map(Decision::author);
        Some(Self { author, ..Self::about(Topic::Quarantine, message, at)? })
    }

    /// A new halt of the job matters more than whatever else the transition did.
    fn of_task(
        news: Option<TaskNews>,
        before: &Job,
        after: Option<&Job>,
        at: Timestamp,
    ) -> Option<Self> {
        let task = before.current().or(before.tasks.last())?;
        let news = match after.and_then(|job| job.halt.as_ref()) {
            Some(halt) if before.halt.as_ref() != Some(halt) => {
                TaskNews::Error { failure: halt.clone(), failed: true }
            }
            _ => news?,
        };
        let step = before.running.or(after.and_then(|job| job.running));
        let event = |message| Self { step, ..Self::new(at, before.rollout.clone(), message) };
        let in_state = |state, message| Self {
            packages: task.packages.clone(),
            stage: Some(task.stage),
            state: Some(state),
            ..event(message)
        };
        Some(match news {
            TaskNews::Note(message) => event(message),
            TaskNews::State(state, message) => in_state(state, message),
            TaskNews::Error { failure, failed } => Self {
                reason: Some(failure.reason),
                failed,
                ..in_state(State::Erroring, failure.detail)
            },
        })
    }

    fn of_requests(before: &NodeRequests, after: &NodeRequests, at: Timestamp) -> Option<Self> {
        let identity =
            |all: &NodeRequests| all.open.as_ref().map(|open| (open.number, open.trigger));
        let (kind, message) = match (&before.open, &after.open, &after.needs_person) {
            (_, _, Some(cause)) if before.needs_person.as_ref() != Some(cause) => {
                (JobKind::Repair, format!("needs an operator: {cause}"))
            }
            _ if identity(before) == identity(after) => return None,
            (_, Some(new), _) => (new.kind(), format!("asked for: {}", new.reason)),
            (Some(old), None, _) if old.number > before.last_begun => {
                (old.kind(), "no longer asked for".into())
            }
            _ => return None,
        };
        Self::of_request(kind, message, at)
    }

    fn of_call_off(before: &LocalState, cause: &str, at: Timestamp) -> Option<Self> {
        let kind = before.journal.requests.open.as_ref().map(NodeRequest::kind);
        let kind = kind.filter(|kind| kind.is_self_test()).unwrap_or(JobKind::SelfTest);
        Self::of_request(kind, format!("called off: {cause}"), at)
    }

    fn of_request(kind: JobKind, message: impl Into<String>, at: Timestamp) -> Option<Self> {
        Some(Self::new(at, kind.reserved_name()?.to_owned().try_into().ok()?, message))
    }

    pub fn new(at: Timestamp, rollout: Name, message: impl Into<String>) -> Self {
        Self {
            version: VERSION,
            at,
            rollout,
            packages: Vec::new(),
            stage: None,
            state: None,
            reason: None,
            failed: false,
            step: None,
            message: message.into(),
            changes: Vec::new(),
            author: None,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.rollout)?;
        if let (Some(stage), Some(state)) = (self.stage, self.state) {
            let state = state.in_words(self.reason, self.failed);
            let of = if self.packages.is_empty() { "" } else { " of " };
            write!(f, " {stage}{of}{}: {state}", text::join(&self.packages, ", "))?;
            if !self.message.is_empty() {
                f.write_str(",")?;
            }
        }
        if self.message.is_empty() { Ok(()) } else { write!(f, " {}", self.in_words()) }
    }
}

fn self_test(run: &Run, before: &LocalState, after: &LocalState) -> String {
    let is_quarantined = before.journal.quarantine.decisions != after.journal.quarantine.decisions;
    let consequence = if is_quarantined { ". The node is quarantined" } else { "" };
    format!("the self-test {}{consequence}", run.report)
}

/// Such as `reboot, attempt 2 of 3`. Empty for the first attempt of a script.
fn starting(task: &Task) -> String {
    let mut parts = Vec::new();
    if let Some(interruption) = task.work.interruption() {
        parts.push(interruption);
    } else if task.work == Work::SelfTest {
        parts.push("self-test".into());
    } else if task.work == Work::Secrets {
        parts.push("reading its secrets".into());
    } else if task.recheck {
        parts.push("checking again".into());
    }
    if task.tries > 0 {
        parts.push(format!("attempt {} of {}", task.tries.saturating_add(1), task.attempts));
    }
    parts.join(", ")
}
