//! The timeline: a line of JSON for each transition. It informs people, and decides nothing.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::{Grant, GrantState, Job, LocalState, Reason, StepId, Task};
use super::requests::{self, NodeRequests};
use super::transition::Transition;
use super::view::State;
use crate::model::names::Name;
use crate::model::package::Stage;
use crate::text;

const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub version: u32,
    pub at: Timestamp,
    pub rollout: Name,
    pub packages: Vec<Name>,
    pub stage: Option<Stage>,
    pub state: Option<State>,
    pub reason: Option<Reason>,
    pub failed: bool,
    pub step: Option<StepId>,
    pub message: String,
}

impl Event {
    fn new(at: Timestamp, rollout: &Name, message: impl Into<String>) -> Self {
        Self {
            version: VERSION,
            at,
            rollout: rollout.clone(),
            packages: Vec::new(),
            stage: None,
            state: None,
            reason: None,
            failed: false,
            step: None,
            message: message.into(),
        }
    }

    fn on(self, task: &Task, state: State) -> Self {
        Self {
            packages: task.packages.clone(),
            stage: Some(task.stage),
            state: Some(state),
            ..self
        }
    }

    /// Describes `transition`, which took the local state from `before` to `after`.
    pub fn of(
        transition: &Transition,
        before: &LocalState,
        after: &LocalState,
        at: Timestamp,
    ) -> Option<Self> {
        let of_revision =
            |revision, message| Some(Self::new(at, &before.documents.get(revision)?.name, message));
        match transition {
            Transition::Begin(job) if job.slot.is_some() => {
                of_revision(&job.revision, "took over the slot of the failed job")
            }
            Transition::Begin(job) => of_revision(&job.revision, "planned"),
            Transition::Orphaned { rollout, .. } => {
                let event =
                    Self::new(at, &rollout.name, "the journal was lost in the middle of this job");
                Some(Self { failed: true, ..event })
            }
            Transition::Hold(hold) => {
                let message = hold.as_ref().map_or_else(|| "ended".into(), ToString::to_string);
                Some(Self::new(at, &"hold".to_owned().try_into().ok()?, message))
            }
            Transition::NodeRequests(after) => {
                Self::of_petitions(&before.journal.petitions, after, at)
            }
            Transition::Skip { revision, .. } => of_revision(revision, "nothing to do"),
            Transition::Refuse(revision) => {
                of_revision(revision, "refused: it now needs an interrupt that was not allowed")
            }
            _ => Self::in_job(
                transition,
                before.journal.job.as_ref()?,
                after.journal.job.as_ref(),
                at,
            ),
        }
    }

    fn of_petitions(before: &NodeRequests, after: &NodeRequests, at: Timestamp) -> Option<Self> {
        let identity = |it: &NodeRequests| it.open.as_ref().map(|it| (it.number, it.ground));
        let (name, message) = match (&before.open, &after.open, &after.needs_person) {
            (.., Some(why)) if before.needs_person.as_ref() != Some(why) => {
                (requests::REPAIR, format!("needs a person: {why}"))
            }
            _ if identity(before) == identity(after) => return None,
            (_, Some(new), _) => (new.name(), format!("asked for: {}", new.reason)),
            (Some(old), ..) if old.number > before.last_begun => {
                (old.name(), "no longer asked for".into())
            }
            _ => return None,
        };
        Some(Self::new(at, &name.to_owned().try_into().ok()?, message))
    }

    fn in_job(
        transition: &Transition,
        job: &Job,
        after: Option<&Job>,
        at: Timestamp,
    ) -> Option<Self> {
        let task = job.current()?;
        let step = job.running.or(after.and_then(|it| it.running));
        let event = |message: &str| Self { step, ..Self::new(at, &job.rollout, message) };
        let erroring = |message: &str, reason, failed| Self {
            reason: Some(reason),
            failed,
            ..event(message).on(task, State::Erroring)
        };
        let new_halt =
            after.and_then(|it| it.halt.as_ref()).filter(|it| job.halt.as_ref() != Some(it));
        Some(match (transition, new_halt) {
            (_, Some(halt)) => erroring(&halt.detail, halt.reason, true),
            (Transition::Claim(_), _) => event("took the slot"),
            (Transition::Start, _) => event(&starting(task)).on(task, State::InProgress),
            (Transition::Unstart, _) => {
                event("the agent stopped before it began").on(task, State::Pending)
            }
            (Transition::Found(discovery), _) => {
                event(&discovery.to_string()).on(task, State::Complete)
            }
            (Transition::Complete, _) => event("").on(task, State::Complete),
            (Transition::Error { fault, failed }, _) => {
                erroring(&fault.detail, fault.reason, *failed)
            }
            (Transition::Redo { holds }, _) => {
                erroring("its check no longer passes", Reason::Killed, *holds)
            }
            (Transition::Rebooted, _) => event("the host rebooted").on(task, State::Complete),
            (Transition::BootedUnasked, _) => event("the host booted, and we had not asked it to"),
            (Transition::Finish, _) => event("gave the slot back").on(task, State::Complete),
            (Transition::Grant(grant), _) if grant.state == GrantState::Closed => {
                event("the slot was taken back")
            }
            (Transition::Grant(Grant { number: 0, state: GrantState::Claimed }), _) => {
                event("was given the lock")
            }
            (Transition::Grant(grant), _) if grant.state == GrantState::Claimed => {
                event(&format!("claimed grant {}", grant.number))
            }
            (Transition::Retry | Transition::RetryOrder(_), _) if job.failure().is_some() => {
                event("retrying, as a person asked")
            }
            (Transition::ForgetBaseline, _) => event("a person accepted the hardware as it is"),
            (Transition::Drop, _) => event("dropped, having taken no slot"),
            _ => return None,
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.rollout)?;
        if let (Some(stage), Some(state)) = (self.stage, self.state) {
            let state = state.in_words(self.reason, self.failed);
            write!(f, " {stage} of {}: {state}", text::join(&self.packages, ", "))?;
            if !self.message.is_empty() {
                f.write_str(",")?;
            }
        }
        if self.message.is_empty() { Ok(()) } else { write!(f, " {}", self.message) }
    }
}

fn starting(task: &Task) -> String {
    let what = task.work.interruption().or_else(|| task.recheck.then(|| "checking again".into()));
    let attempt = task.tries.saturating_add(1);
    let attempt = (attempt > 1).then(|| format!("attempt {attempt} of {}", task.attempts));
    text::join(what.into_iter().chain(attempt), ", ")
}
