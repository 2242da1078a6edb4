//! A node on its own: the one slot is always its to take.

use super::Slots;
use crate::maintenance::Coordinator;
use crate::maintenance::journal::Books;
use crate::maintenance::transition::Transition;

pub struct Standalone;

impl Coordinator for Standalone {
    /// A unit with the default config may win the lock from a cluster's pod in the middle of a job.
    fn permit(&self, books: &Books, transition: &Transition) -> Result<(), String> {
        if is_foreign(books) && matches!(transition, Transition::Start | Transition::Claim(_)) {
            return Err("an agent that belongs to the cluster, whose job this is".into());
        }
        Ok(())
    }
}

impl Slots for Standalone {
    fn offers_slot(&self, books: &Books) -> bool {
        books.journal.has_use_for_slot() && !is_foreign(books)
    }
}

fn is_foreign(Books { journal, .. }: &Books) -> bool {
    journal.job.as_ref().is_some_and(|job| journal.coordinated.contains(&job.revision))
}
