//! Takes the slot from a FleetLock server.
//!
//! The journal wants the lock before it is asked for, and owes it back until the server has said
//! that it is free. So neither a restart nor a lost answer leaves it with us unknown.

mod client;

use std::sync::Arc;

use tokio::sync::Notify;

use super::Slots;
use super::errand::Errand;
use super::standalone::Standalone;
use crate::config::{Config, FleetLock};
use crate::host::Uptime;
use crate::maintenance::Coordinator;
use crate::maintenance::journal::{Books, Grant, GrantState, Journal};
use crate::maintenance::transition::Transition;
use crate::package::Stage;
use client::Client;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Take,
    /// Takes it again before an interrupt, in case someone has reset the server. The time tells
    /// one interrupt from the next.
    Confirm(Uptime),
    GiveBack,
}

pub struct Lock {
    errand: Errand<Client>,
    is_enabled: bool,
}

impl Lock {
    pub fn spawn(settings: &FleetLock, config: &Config, news: &Arc<Notify>) -> Self {
        let client = Client::new(settings.clone(), &config.node_name);
        Self { errand: Errand::spawn(client, news), is_enabled: config.maintenance.enabled }
    }

    /// `Err` completes "waiting for".
    fn outcome(&self, question: Question) -> Result<(), String> {
        let what = match question {
            Question::Take => "a slot from the lock server",
            Question::Confirm(_) => "the lock server to confirm this node's slot",
            Question::GiveBack => "the lock server to take the slot back",
        };
        match self.errand.answer_to(&question) {
            Some(answer) => answer.map_err(|cause| format!("{what}: {cause}")),
            None => Err(what.into()),
        }
    }
}

fn question(journal: &Journal) -> Option<Question> {
    match journal.grant?.state {
        GrantState::Wanted => Some(Question::Take),
        GrantState::Closed => Some(Question::GiveBack),
        GrantState::Claimed => {
            let job = journal.job.as_ref().filter(|job| job.running.is_none())?;
            (job.current()?.stage == Stage::Interrupt)
                .then_some(Question::Confirm(job.moved.uptime))
        }
    }
}

/// `has_succeeded` is about [`question`].
fn next(journal: &Journal, could_begin: bool, has_succeeded: bool) -> Option<Transition> {
    // The protocol numbers nothing.
    let enter = |state| Some(Transition::Grant(Grant { number: 0, state }));
    match journal.grant.map(|grant| grant.state) {
        None if could_begin => enter(GrantState::Wanted),
        Some(GrantState::Closed) => has_succeeded.then_some(Transition::GaveBack),
        Some(_) if !could_begin && !journal.has_begun() => enter(GrantState::Closed),
        Some(GrantState::Wanted) if has_succeeded => enter(GrantState::Claimed),
        _ => None,
    }
}

impl Coordinator for Lock {
    fn instruct(&self, books: &Books) -> Option<Transition> {
        let journal = &books.journal;
        let question = question(journal);
        self.errand.put(question);
        let could_begin = Standalone.offers_slot(books) && (self.is_enabled || journal.has_begun());
        next(journal, could_begin, question.is_some_and(|it| self.outcome(it).is_ok()))
    }

    fn permit(&self, books: &Books, transition: &Transition) -> Result<(), String> {
        Standalone.permit(books, transition)?;
        let is_a_start = matches!(transition, Transition::Start | Transition::Claim(_));
        match question(&books.journal).filter(|_| is_a_start && books.journal.has_use_for_slot()) {
            Some(question @ Question::Confirm(_)) => self.outcome(question),
            // Even a yes counts only once it is in the journal.
            Some(question) => self.outcome(question).and(Err("the journal".into())),
            None => Ok(()),
        }
    }

    fn awaits(&self, books: &Books) -> Option<String> {
        self.outcome(question(&books.journal)?).err()
    }
}

impl Slots for Lock {
    fn offers_slot(&self, books: &Books) -> bool {
        books.journal.is_claimed() && books.journal.has_use_for_slot()
    }
}
