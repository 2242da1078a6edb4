//! Keeps maintenance off the node while a person says so. A job that has begun goes on.

use jiff::Timestamp;

use crate::maintenance::Coordinator;
use crate::maintenance::journal::Books;
use crate::maintenance::transition::Transition;

pub struct Holds;

impl Coordinator for Holds {
    fn instruct(&self, books: &Books) -> Option<Transition> {
        let hold = books.journal.hold.as_ref()?;
        (hold.until <= Timestamp::now()).then_some(Transition::Hold(None))
    }

    fn permit(&self, books: &Books, transition: &Transition) -> Result<(), String> {
        let journal = &books.journal;
        let starts = matches!(transition, Transition::Start | Transition::Claim(_));
        match &journal.hold {
            Some(hold) if starts && !journal.has_begun() && !journal.holds_slot() => {
                Err(format!("the end of a hold, {hold}"))
            }
            _ => Ok(()),
        }
    }
}
