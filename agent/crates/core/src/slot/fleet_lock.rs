//! The rules for taking the slot from a FleetLock server.
//!
//! The journal records the claim before the lock is asked for, and keeps the closed grant until the
//! server has confirmed the unlock. So neither a restart nor a lost answer can leave this node
//! holding a lock that it does not know about.

use crate::job::journal::{Grant, GrantState, Journal};
use crate::job::slot_state::SlotState;
use crate::job::transition::Transition;
use crate::job::wait::{LockCall, WaitReason};
use crate::model::package::Stage;
use crate::model::time::Uptime;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockRequest {
    Lock,
    /// Locks again before an interrupt, in case the server has lost its state. The time tells one
    /// interrupt from the next, so that each gets its own answer.
    Confirm(Uptime),
    Unlock,
}

impl LockRequest {
    /// The request that the server must grant before the node can go on.
    pub fn pending(journal: &Journal) -> Option<Self> {
        match SlotState::of(journal) {
            SlotState::Free | SlotState::HeldAlone => None,
            SlotState::Claiming(_) | SlotState::Reclaiming(_) => Some(Self::Lock),
            SlotState::Released(_) | SlotState::SetAside(_) => Some(Self::Unlock),
            SlotState::Claimed(_) | SlotState::Held(_) => {
                let job = journal.job.as_ref()?;
                let is_before_interrupt =
                    job.running.is_none() && job.current()?.stage == Stage::Interrupt;
                is_before_interrupt.then_some(Self::Confirm(job.moved.uptime))
            }
        }
    }

    /// `cause` is why the server has not granted the request, if it has answered.
    pub fn wait_reason(self, cause: Option<String>) -> WaitReason {
        let call = match self {
            Self::Lock => LockCall::Lock,
            Self::Confirm(_) => LockCall::Confirm,
            Self::Unlock => LockCall::Unlock,
        };
        WaitReason::LockServer { call, cause }
    }
}

/// `wants_slot` says that the job is ready for a slot, and `is_granted` that the server has granted
/// the [pending](LockRequest::pending) request.
pub fn reconcile(slot: SlotState, wants_slot: bool, is_granted: bool) -> Option<Transition> {
    let state = match slot {
        SlotState::Free | SlotState::HeldAlone if wants_slot => GrantState::Wanted,
        SlotState::Claiming(_) | SlotState::Claimed(_) if !wants_slot => GrantState::Closed,
        SlotState::Claiming(_) | SlotState::Reclaiming(_) if is_granted => GrantState::Claimed,
        SlotState::Released(_) | SlotState::SetAside(_) if is_granted => {
            return Some(Transition::ForgetGrant);
        }
        _ => return None,
    };
    Some(Transition::Grant(Grant::new(Grant::UNNUMBERED, state)))
}
