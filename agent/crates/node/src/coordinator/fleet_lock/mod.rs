//! The coordinator that takes the slot from a FleetLock server.

mod client;

use std::sync::Arc;

use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::slot_state::{self, SlotState};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::time::Now;
use nodekeeper_core::slot::coordinator::{Coordinator, SlotSource};
use nodekeeper_core::slot::fleet_lock::{self, LockRequest};
use nodekeeper_core::slot::standalone::Standalone;
use tokio::sync::Notify;

use self::client::Client;
use super::background::BackgroundCall;
use super::settings::FleetLock;
use crate::context::Context;

pub struct FleetLockCoordinator {
    server: BackgroundCall<Client>,
    is_maintenance_enabled: bool,
}

impl FleetLockCoordinator {
    pub fn spawn(settings: &FleetLock, context: &Context, wake: &Arc<Notify>) -> Self {
        let client = Client::new(settings.clone(), &context.node_name);
        Self {
            server: BackgroundCall::spawn(client, wake),
            is_maintenance_enabled: context.settings.enabled,
        }
    }

    fn check_granted(&self, request: LockRequest) -> Result<(), WaitReason> {
        match self.server.answer_to(&request) {
            Some(answer) => answer.map_err(|cause| request.wait_reason(Some(cause))),
            None => Err(request.wait_reason(None)),
        }
    }
}

impl Coordinator for FleetLockCoordinator {
    fn reconcile(&self, local: &LocalState, _now: Now) -> Option<Transition> {
        let slot = SlotState::of(&local.journal);
        let wants_slot =
            Standalone.offers_slot(local) && (self.is_maintenance_enabled || slot.has_begun());
        let is_granted = LockRequest::pending(&local.journal)
            .is_some_and(|request| self.check_granted(request).is_ok());
        fleet_lock::reconcile(slot, wants_slot, is_granted)
    }

    fn admit(&self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        Standalone.admit(local, transition)?;
        if !transition.starts_work() || !slot_state::has_work_for_slot(&local.journal) {
            return Ok(());
        }
        match LockRequest::pending(&local.journal) {
            None => Ok(()),
            Some(request @ LockRequest::Confirm(_)) => self.check_granted(request),
            // A granted lock or unlock counts only once `reconcile` has put it in the journal.
            Some(request) => self.check_granted(request).and(Err(request.wait_reason(None))),
        }
    }

    fn idle_reason(&self, local: &LocalState) -> Option<WaitReason> {
        self.check_granted(LockRequest::pending(&local.journal)?).err()
    }

    fn start_calls(&mut self, local: &LocalState) {
        self.server.set(LockRequest::pending(&local.journal));
    }
}

impl SlotSource for FleetLockCoordinator {
    fn offers_slot(&self, local: &LocalState) -> bool {
        SlotState::of(&local.journal).claimed_grant().is_some()
            && slot_state::has_work_for_slot(&local.journal)
    }
}
