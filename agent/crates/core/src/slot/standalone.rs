//! A node on its own: the one slot is always its to take.

use super::coordinator::{Coordinator, Slots};
use crate::job::journal::LocalState;
use crate::job::transition::Transition;

pub struct Standalone;

impl Coordinator for Standalone {
    /// A unit with the default config may win the lock from a cluster's pod in the middle of a job.
    fn permit(&self, local: &LocalState, transition: &Transition) -> Result<(), String> {
        if is_foreign(local) && matches!(transition, Transition::Start | Transition::Claim(_)) {
            return Err("an agent that belongs to the cluster, whose job this is".into());
        }
        Ok(())
    }
}

impl Slots for Standalone {
    fn offers_slot(&self, local: &LocalState) -> bool {
        local.journal.has_use_for_slot() && !is_foreign(local)
    }
}

fn is_foreign(LocalState { journal, .. }: &LocalState) -> bool {
    journal.job.as_ref().is_some_and(|job| journal.coordinated.contains(&job.revision))
}
