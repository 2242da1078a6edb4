//! Takes the slot from a FleetLock server.
//!
//! The journal wants the lock before it is asked for, and owes it back until the server has said
//! that it is free. So neither a restart nor a lost answer leaves it with us unknown.

pub mod client;

use std::sync::Arc;

use self::client::Client;
use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::slot::coordinator::{Coordinator, Slots};
use nodekeeper_core::slot::fleet_lock::{Question, next, question};
use nodekeeper_core::slot::standalone::Standalone;
use tokio::sync::Notify;

use super::background::Errand;
use super::settings::FleetLock;
use crate::step::orders::Context;

pub struct Lock {
    errand: Errand<Client>,
    is_enabled: bool,
}

impl Lock {
    pub fn spawn(settings: &FleetLock, context: &Context, news: &Arc<Notify>) -> Self {
        let client = Client::new(settings.clone(), &context.node_name);
        Self { errand: Errand::spawn(client, news), is_enabled: context.settings.enabled }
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

impl Coordinator for Lock {
    fn instruct(&self, local: &LocalState) -> Option<Transition> {
        let journal = &local.journal;
        let question = question(journal);
        self.errand.put(question);
        let could_begin = Standalone.offers_slot(local) && (self.is_enabled || journal.has_begun());
        next(journal, could_begin, question.is_some_and(|it| self.outcome(it).is_ok()))
    }

    fn permit(&self, local: &LocalState, transition: &Transition) -> Result<(), String> {
        Standalone.permit(local, transition)?;
        let is_a_start = matches!(transition, Transition::Start | Transition::Claim(_));
        match question(&local.journal).filter(|_| is_a_start && local.journal.has_use_for_slot()) {
            Some(question @ Question::Confirm(_)) => self.outcome(question),
            // Even a yes counts only once it is in the journal.
            Some(question) => self.outcome(question).and(Err("the journal".into())),
            None => Ok(()),
        }
    }

    fn awaits(&self, local: &LocalState) -> Option<String> {
        self.outcome(question(&local.journal)?).err()
    }
}

impl Slots for Lock {
    fn offers_slot(&self, local: &LocalState) -> bool {
        local.journal.is_claimed() && local.journal.has_use_for_slot()
    }
}
