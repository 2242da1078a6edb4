//! Whether this node holds a slot, which is its permission to be out of service.
//!
//! The journal stores two facts: how far the latest grant from a coordinator has come, and whether
//! the job has begun to change the node. [`SlotState`] is the one reading of the two together.
//!
//! ```text
//!           claim sent       claim won        job begins        job verified
//!   Free --> Claiming ------> Claimed --------> Held ----------> Released
//!     |                                         |  ^
//!     | no coordinator           slot taken back v  | claim won
//!     +--> HeldAlone --> Free            SetAside --> Reclaiming
//! ```
//!
//! Neither fact depends on a stage's state, the daemon or the boot. So a failure, a restart or a
//! reboot cannot free a slot.

use super::journal::{GrantState, Job, Journal, Work};
use super::quarantine;
use crate::model::package::Stage;

/// Each number is a grant's. FleetLock does not number its grants, and uses 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotState {
    /// The node has no grant, and no job has begun.
    Free,
    /// The node is about to claim this grant, or has sent the claim and not heard the answer.
    Claiming(u64),
    /// The claim won, and the job has not begun yet.
    Claimed(u64),
    /// The job has begun under this grant, and the node is not verified yet.
    Held(u64),
    /// The job has begun on a node that has no coordinator, and so needs no grant.
    HeldAlone,
    /// The coordinator took this grant back in the middle of the job.
    SetAside(u64),
    /// A node that was set aside is claiming a new grant, to finish its job.
    Reclaiming(u64),
    /// This grant is over, and no job has begun.
    Released(u64),
}

impl SlotState {
    pub fn of(journal: &Journal) -> Self {
        let has_begun = journal.job.as_ref().is_some_and(Job::has_begun);
        let Some(grant) = journal.grant else {
            return if has_begun { Self::HeldAlone } else { Self::Free };
        };
        match (grant.state, has_begun) {
            (GrantState::Wanted, false) => Self::Claiming(grant.number),
            (GrantState::Wanted, true) => Self::Reclaiming(grant.number),
            (GrantState::Claimed, false) => Self::Claimed(grant.number),
            (GrantState::Claimed, true) => Self::Held(grant.number),
            (GrantState::Closed, false) => Self::Released(grant.number),
            (GrantState::Closed, true) => Self::SetAside(grant.number),
        }
    }

    pub fn is_held(self) -> bool {
        matches!(self, Self::Claimed(_) | Self::Held(_) | Self::HeldAlone)
    }

    /// Whether the node may have been changed and is not verified yet, with or without a slot.
    pub fn has_begun(self) -> bool {
        matches!(self, Self::Held(_) | Self::HeldAlone | Self::SetAside(_) | Self::Reclaiming(_))
    }

    /// The grant that the node has won and not given up.
    pub fn claimed_grant(self) -> Option<u64> {
        match self {
            Self::Claimed(number) | Self::Held(number) => Some(number),
            _ => None,
        }
    }
}

/// Whether the job is ready for a task that may run only under a slot.
pub fn has_work_for_slot(journal: &Journal) -> bool {
    let Some(job) = &journal.job else { return false };
    let is_on_hold = journal.hold.is_some() && !job.has_begun();
    if job.failure().is_some() || is_on_hold || quarantine::blocks_job(journal) {
        return job.requested_reboot().is_some();
    }
    job.current().is_some_and(|task| match task.stage {
        Stage::Prepare => false,
        // Checking and verifying change nothing, so a node that was set aside needs no new slot.
        Stage::Verify if task.work == Work::Verify => !job.has_begun(),
        _ => !task.recheck,
    })
}

/// Whether the job was set aside, and needs a new slot to go on changing the node. A new slot always
/// runs the current document, so an edit of its Rollout then replaces the job.
pub fn awaits_new_slot(journal: &Journal) -> bool {
    matches!(SlotState::of(journal), SlotState::SetAside(_) | SlotState::Reclaiming(_))
        && journal.failed_job().is_none()
        && has_work_for_slot(journal)
}
