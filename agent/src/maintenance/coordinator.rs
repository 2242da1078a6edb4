//! Where work and slots come from, as far as the engine needs to know.

use super::journal::Books;
use super::transition::Transition;

pub trait Coordinator: Send {
    /// A change that the coordinator wants on record before the lifecycle's next move.
    fn instruct(&self, books: &Books) -> Option<Transition>;

    /// Whether the lifecycle may make this move now, or else what it must wait for. It may block,
    /// under a deadline.
    fn permit(&self, books: &Books, transition: &Transition) -> Result<(), String>;
}

/// A node on its own: its work comes from `agent apply`, and the one slot is always its to take.
pub struct Standalone;

impl Coordinator for Standalone {
    fn instruct(&self, _: &Books) -> Option<Transition> {
        None
    }

    fn permit(&self, _: &Books, _: &Transition) -> Result<(), String> {
        Ok(())
    }
}
