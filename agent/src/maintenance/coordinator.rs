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

    /// A unit with the default config may win the lock from a cluster's pod in the middle of a job.
    fn permit(&self, Books { journal, .. }: &Books, transition: &Transition) -> Result<(), String> {
        let is_foreign =
            journal.job.as_ref().is_some_and(|job| journal.coordinated.contains(&job.revision));
        if is_foreign && matches!(transition, Transition::Start | Transition::Claim(_)) {
            return Err("an agent that belongs to the cluster, whose job this is".into());
        }
        Ok(())
    }
}
