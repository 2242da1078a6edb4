//! Where work and slots come from, as far as the engine needs to know.

use super::journal::Books;
use super::transition::Transition;

pub trait Coordinator: Send {
    /// A change that the coordinator wants on record before the lifecycle's next move. It is asked
    /// at every turn of the engine, and must not block.
    fn instruct(&self, _books: &Books) -> Option<Transition> {
        None
    }

    /// Whether the lifecycle may make this move now, or else what it must wait for. It may block,
    /// under a deadline.
    fn permit(&self, _books: &Books, _transition: &Transition) -> Result<(), String> {
        Ok(())
    }

    /// What it is waiting for while the node has no job.
    fn awaits(&self, _books: &Books) -> Option<String> {
        None
    }
}

/// The first instruction is followed, and a move needs the leave of all.
impl Coordinator for Vec<Box<dyn Coordinator>> {
    fn instruct(&self, books: &Books) -> Option<Transition> {
        self.iter().find_map(|it| it.instruct(books))
    }

    fn permit(&self, books: &Books, transition: &Transition) -> Result<(), String> {
        self.iter().try_for_each(|it| it.permit(books, transition))
    }

    fn awaits(&self, books: &Books) -> Option<String> {
        self.iter().find_map(|it| it.awaits(books))
    }
}
