//! All that the engine knows about where work and slots come from.

use super::fault_drain::Permission;
use crate::job::journal::LocalState;
use crate::job::transition::Transition;
use crate::job::wait::WaitReason;
use crate::model::time::Now;

/// The queries take `&self`: they change nothing and do not block, so the engine may ask them
/// at any time. The two actions take `&mut self`.
pub trait Coordinator: Send {
    /// Query: a change to record in the journal before the lifecycle's next move.
    fn reconcile(&self, _local: &LocalState, _now: Now) -> Option<Transition> {
        None
    }

    /// Query: whether the lifecycle may make this move, by what the coordinator has already heard.
    fn admit(&self, _local: &LocalState, _transition: &Transition) -> Result<(), WaitReason> {
        Ok(())
    }

    /// Query: what the coordinator is waiting for while the node has no job.
    fn idle_reason(&self, _local: &LocalState) -> Option<WaitReason> {
        None
    }

    /// Query: whether the node has a slot that its journal does not show, as it does while it is
    /// drained for a job, and while it returns from one.
    fn has_slot(&self, _local: &LocalState) -> bool {
        false
    }

    /// Action: starts the background calls that `local` needs, and does not wait for them. The
    /// engine calls this whenever there is nothing left to reconcile.
    fn start_calls(&mut self, _local: &LocalState) {}

    /// Action: checks an admitted move against the server. It may block, under a deadline.
    fn confirm(&mut self, _local: &LocalState, _transition: &Transition) -> Result<(), WaitReason> {
        Ok(())
    }
}

/// The one coordinator that gives a node its slot.
pub trait SlotSource: Coordinator {
    /// Whether the job could begin if the node were empty. A node is not drained before that, or
    /// more nodes would be out of service than there are slots.
    fn offers_slot(&self, local: &LocalState) -> bool;

    /// Whether the journal has every quarantine that can be learnt of. The node is not resumed in
    /// Slurm before that, since it may have been quarantined while it was down.
    fn is_quarantine_known(&self, _local: &LocalState) -> bool {
        true
    }

    /// Whether a controller may still power-cycle the node. It is not resumed in Slurm meanwhile, since
    /// the controller cannot see the jobs that would start.
    fn may_be_power_cycled(&self, _local: &LocalState) -> bool {
        false
    }

    /// Whether the node may drain itself in Slurm for a fault. Only a controller caps that.
    fn fault_drain_permission(&self, _now: Now) -> Permission {
        Permission::Given
    }
}

/// The first change or reason in the list is used, and a move needs the consent of all.
impl Coordinator for Vec<Box<dyn Coordinator>> {
    fn reconcile(&self, local: &LocalState, now: Now) -> Option<Transition> {
        self.iter().find_map(|coordinator| coordinator.reconcile(local, now))
    }

    fn admit(&self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        self.iter().try_for_each(|coordinator| coordinator.admit(local, transition))
    }

    fn idle_reason(&self, local: &LocalState) -> Option<WaitReason> {
        self.iter().find_map(|coordinator| coordinator.idle_reason(local))
    }

    fn has_slot(&self, local: &LocalState) -> bool {
        self.iter().any(|coordinator| coordinator.has_slot(local))
    }

    fn start_calls(&mut self, local: &LocalState) {
        for coordinator in self {
            coordinator.start_calls(local);
        }
    }

    fn confirm(&mut self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        self.iter_mut().try_for_each(|coordinator| coordinator.confirm(local, transition))
    }
}
