//! The coordinator that takes a node's Rollouts and its slot from the cluster.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::slot_state::SlotState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::time::{Moment, Now};
use nodekeeper_core::slot::coordinator::{Coordinator, SlotSource};
use nodekeeper_core::slot::fault_drain::Permission;
use nodekeeper_core::slot::kubernetes::{self, Admission};

use super::channel::{EngineEnd, Heard, LinkRequest};
use crate::client::DEADLINE;

const UNCONFIRMED: WaitReason = WaitReason::ClusterConfirmation { cause: None };

/// How long a new daemon tries to learn of a quarantine before it resumes its node in Slurm all the
/// same. The first calls after a boot often fail, and an outage must not keep a sound node out.
const FIRST_READ_TIMEOUT: Duration = Duration::from_mins(1);

pub struct ClusterCoordinator {
    pub(super) link: EngineEnd,
    pub(super) started: Instant,
}

impl ClusterCoordinator {
    fn heard(&self) -> Heard {
        self.link.heard.borrow().clone()
    }

    fn admission(&self, local: &LocalState, transition: &Transition) -> Admission {
        let Heard { assignment, contact } = self.heard();
        kubernetes::admit(local, transition, assignment.as_deref(), &contact)
    }
}

impl Coordinator for ClusterCoordinator {
    fn reconcile(&self, local: &LocalState, _now: Now) -> Option<Transition> {
        kubernetes::reconcile(local, self.heard().assignment.as_deref()?)
    }

    fn admit(&self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        match self.admission(local, transition) {
            Admission::Allowed | Admission::IfConfirmed(_) => Ok(()),
            Admission::Wait(reason) => Err(reason),
        }
    }

    fn idle_reason(&self, local: &LocalState) -> Option<WaitReason> {
        let returning = self.heard().assignment.and_then(|assignment| assignment.idle_reason());
        returning.or_else(|| local.journal.requests.due().map(|_| WaitReason::Slot))
    }

    fn has_slot(&self, local: &LocalState) -> bool {
        self.heard().assignment.is_some_and(|assignment| assignment.has_slot(local))
    }

    fn confirm(&mut self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        match self.admission(local, transition) {
            Admission::Allowed => Ok(()),
            Admission::Wait(reason) => Err(reason),
            Admission::IfConfirmed(grant) => {
                let (answer, answered) = mpsc::channel();
                drop(self.link.requests.send(LinkRequest::Confirm { grant, answer }));
                answered.recv_timeout(DEADLINE).unwrap_or(Err(UNCONFIRMED))
            }
        }
    }
}

impl SlotSource for ClusterCoordinator {
    fn fault_drain_permission(&self, now: Now) -> Permission {
        let Heard { assignment, contact } = self.heard();
        match assignment {
            Some(assignment) => Permission::of(assignment.fault_drain, &contact, Moment(now.wall)),
            None => Permission::before_first_read(&contact),
        }
    }

    fn is_quarantine_known(&self, local: &LocalState) -> bool {
        match self.heard().assignment {
            Some(assignment) => assignment.quarantine_news(local).is_none(),
            None => self.started.elapsed() >= FIRST_READ_TIMEOUT,
        }
    }

    fn may_be_power_cycled(&self, local: &LocalState) -> bool {
        kubernetes::may_be_power_cycled(local, self.heard().assignment.as_deref())
    }

    fn offers_slot(&self, local: &LocalState) -> bool {
        SlotState::of(&local.journal).claimed_grant().is_some()
            || self
                .heard()
                .assignment
                .is_some_and(|assignment| assignment.claimable(local).is_some())
    }
}
