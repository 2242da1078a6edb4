//! Where work and slots come from, as far as the engine needs to know.

use crate::job::journal::LocalState;
use crate::job::transition::Transition;

/// A coordinator that hands out the slot.
pub trait Slots: Coordinator {
    /// Whether the job could begin, were the node empty. A node is not drained before that, or
    /// more nodes would be out of service than there are slots.
    fn offers_slot(&self, local: &LocalState) -> bool;
}

pub trait Coordinator: Send {
    /// A change that the coordinator wants on record before the lifecycle's next move. It is asked
    /// at every turn of the engine, and must not block.
    fn instruct(&self, _books: &LocalState) -> Option<Transition> {
        None
    }

    /// Whether the lifecycle may make this move now, or else what it must wait for. It may block,
    /// under a deadline.
    fn permit(&self, _books: &LocalState, _transition: &Transition) -> Result<(), String> {
        Ok(())
    }

    /// What it is waiting for while the node has no job.
    fn awaits(&self, _books: &LocalState) -> Option<String> {
        None
    }
}

/// The first instruction is followed, and a move needs the leave of all.
impl Coordinator for Vec<Box<dyn Coordinator>> {
    fn instruct(&self, local: &LocalState) -> Option<Transition> {
        self.iter().find_map(|it| it.instruct(local))
    }

    fn permit(&self, local: &LocalState, transition: &Transition) -> Result<(), String> {
        self.iter().try_for_each(|it| it.permit(local, transition))
    }

    fn awaits(&self, local: &LocalState) -> Option<String> {
        self.iter().find_map(|it| it.awaits(local))
    }
}
