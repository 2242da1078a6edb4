//! Keeps maintenance off the node while a person says so. A job that has begun goes on.

use jiff::Timestamp;
use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::slot::coordinator::Coordinator;

pub struct Holds;

impl Coordinator for Holds {
    fn instruct(&self, local: &LocalState) -> Option<Transition> {
        let hold = local.journal.hold.as_ref()?;
        (hold.until <= Timestamp::now()).then_some(Transition::Hold(None))
    }

    fn permit(&self, local: &LocalState, transition: &Transition) -> Result<(), String> {
        let journal = &local.journal;
        let starts = matches!(transition, Transition::Start | Transition::Claim(_));
        match &journal.hold {
            Some(hold) if starts && !journal.has_begun() && !journal.holds_slot() => {
                Err(format!("the end of a hold, {hold}"))
            }
            _ => Ok(()),
        }
    }
}
