//! The coordinator for the node's quarantine. It gathers the facts, and the rules in [`quarantine`]
//! decide.

use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::time::Now;
use nodekeeper_core::slot::coordinator::Coordinator;
use nodekeeper_core::slot::quarantine::{self, Facts};

use crate::host::Host;
use crate::probes::monitor::Monitor;

pub struct QuarantineCoordinator {
    pub monitor: Monitor,
    pub host: Host,
}

impl Coordinator for QuarantineCoordinator {
    fn reconcile(&self, local: &LocalState, now: Now) -> Option<Transition> {
        let pass = self.monitor.latest();
        let logged_faults = pass.as_ref().map_or(&[][..], |pass| &pass.logged_faults);
        // This spares an ordinary node the read of its boot id after each probe.
        if local.journal.quarantine.is_empty() && logged_faults.is_empty() {
            return None;
        }
        let settled = pass.as_ref().filter(|pass| pass.inventory.is_some() && !pass.is_settling);
        let facts = Facts {
            now: now.wall,
            boot: &self.host.boot_id().ok()?,
            verdict: settled.map(|pass| pass.health.verdict),
            logged_faults,
        };
        quarantine::reconcile(&local.journal, &facts)
    }

    fn admit(&self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        let pass = self.monitor.latest();
        let logged_faults = pass.as_ref().map(|pass| &*pass.logged_faults);
        quarantine::admit(&local.journal, transition, logged_faults)
    }
}
