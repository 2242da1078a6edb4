//! Keeps maintenance off the node during an operator's hold. A job that has its slot goes on.

use jiff::Timestamp;

use super::coordinator::Coordinator;
use crate::job::journal::LocalState;
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;

pub struct Holds;

impl Coordinator for Holds {
    fn reconcile(&self, local: &LocalState, now: Timestamp) -> Option<Transition> {
        let hold = local.journal.hold.as_ref()?;
        (hold.until <= now).then_some(Transition::Hold(None))
    }

    fn admit(&self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        let slot = SlotState::of(&local.journal);
        match &local.journal.hold {
            Some(hold) if transition.starts_work() && !slot.has_begun() && !slot.is_held() => {
                Err(WaitReason::OnHold(hold.clone()))
            }
            _ => Ok(()),
        }
    }
}
