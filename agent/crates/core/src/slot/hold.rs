//! Keeps maintenance off the node during an operator's hold. A job that has its slot goes on.

use super::coordinator::Coordinator;
use crate::job::journal::LocalState;
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::time::{BootId, Now, Timer};

pub struct Holds {
    /// `None` if the boot id cannot be read. No job can run then, and no hold ends.
    pub boot: Option<BootId>,
}

impl Coordinator for Holds {
    fn reconcile(&self, local: &LocalState, now: Now) -> Option<Transition> {
        let (hold, stored) = (local.journal.hold.as_ref()?, local.journal.hold_timer.as_ref());
        let timer = Timer::keep(stored, hold.until, self.boot.as_ref()?, now);
        if timer.has_run_out(hold.until, now) {
            return Some(Transition::Hold(None));
        }
        (stored != Some(&timer)).then_some(Transition::HoldTimer(timer))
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
