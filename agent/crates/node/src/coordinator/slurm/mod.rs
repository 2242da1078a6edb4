//! The coordinator that drains the node in Slurm for a job or a fault, and resumes it afterwards.
//!
//! What we want follows from the job and the verdict. What we did is in the Slurm node's `Reason`, and
//! during a job in the journal too, so a restart at any moment loses nothing.

pub mod scheduler;

use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::job::journal::{Grant, GrantState, Job, LocalState};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::time::Now;
use nodekeeper_core::slot::coordinator::{Coordinator, SlotSource};
use nodekeeper_core::slot::slurm_drain::{self, SlurmReply, SlurmRequest};
use tokio::sync::Notify;

use self::scheduler::Scheduler;
use super::background::{Answer, BackgroundCall, Latest, Repeat, Server};
use crate::context::Context;
use crate::probes::monitor::Monitor;

const IDLE_READ_INTERVAL: Duration = Duration::from_mins(5);

impl Server for Scheduler {
    type Request = SlurmRequest;
    type Reply = SlurmReply;

    async fn call(&self, request: &SlurmRequest) -> Answer<Self> {
        let node = self.reconcile(&request.desired, request.owns_drain).await?;
        // Jobs are listed after the drain has been seen, or one could start after the listing.
        let jobs = if request.is_drain() { self.jobs().await? } else { Vec::new() };
        Ok(SlurmReply { node, jobs })
    }

    /// No answer lasts: jobs end, an operator may resume the node, and `agent slurm-check` may drain it.
    fn repeat(request: &SlurmRequest, reply: &SlurmReply) -> Repeat {
        let is_returning = reply.node.is_due_back(&request.desired, request.owns_drain)
            || (request.owns_drain && reply.node.has_invalid_registration());
        if request.is_drain() || is_returning {
            Repeat::WithBackoff
        } else {
            Repeat::After(IDLE_READ_INTERVAL)
        }
    }
}

/// Lets another coordinator see whether the node's jobs in Slurm have ended.
pub struct Workload(Latest<Scheduler>);

impl Workload {
    pub(super) fn check_empty(&self) -> Result<(), WaitReason> {
        let latest = self.0.borrow();
        let of_drain = latest.as_ref().filter(|exchange| exchange.request.is_drain());
        slurm_drain::check_empty(of_drain.map(|exchange| &exchange.answer))
    }
}

/// Wraps the coordinator that gives the slot, and adds the drain between the offer and the claim.
pub struct SlurmCoordinator {
    slots: Box<dyn SlotSource>,
    slurm: BackgroundCall<Scheduler>,
    monitor: Monitor,
    is_maintenance_enabled: bool,
}

impl SlurmCoordinator {
    pub fn spawn(
        scheduler: Scheduler,
        slots: Box<dyn SlotSource>,
        context: &Context,
        monitor: &Monitor,
        wake: &Arc<Notify>,
    ) -> Self {
        Self {
            slots,
            slurm: BackgroundCall::spawn(scheduler, wake),
            monitor: monitor.clone(),
            is_maintenance_enabled: context.settings.enabled,
        }
    }

    pub fn workload(&self) -> Workload {
        Workload(self.slurm.latest.clone())
    }

    /// The job, if the node is to be drained for it now.
    fn draining_job<'a>(&self, local: &'a LocalState) -> Option<&'a Job> {
        let job = local.journal.job.as_ref()?;
        let is_due =
            job.has_begun() || (self.is_maintenance_enabled && self.slots.offers_slot(local));
        (job.drains() && is_due).then_some(job)
    }

    fn request(&self, local: &LocalState) -> Option<SlurmRequest> {
        let pass = self.monitor.latest();
        let health = pass.as_ref().map(|pass| &pass.health);
        let is_settling = pass.as_ref().is_some_and(|pass| pass.is_settling);
        SlurmRequest::new(health, is_settling, self.draining_job(local))
    }

    fn reconcile_owner(&self, local: &LocalState) -> Option<Transition> {
        let latest = self.slurm.latest.borrow();
        let reply = latest.as_ref()?.answer.as_ref().ok()?;
        slurm_drain::reconcile_owner(self.draining_job(local)?, &reply.node)
    }

    fn check_back(&self, local: &LocalState) -> Result<(), WaitReason> {
        let request = self.request(local);
        let answer = request.as_ref().and_then(|request| self.slurm.answer_to(request));
        slurm_drain::check_back(request.as_ref().zip(answer.as_ref()))
    }

    fn check_empty(&self, local: &LocalState) -> Result<(), WaitReason> {
        let request = self.request(local).filter(SlurmRequest::is_drain);
        slurm_drain::check_empty(
            request.and_then(|request| self.slurm.answer_to(&request)).as_ref(),
        )
    }
}

impl Coordinator for SlurmCoordinator {
    fn reconcile(&self, local: &LocalState, now: Now) -> Option<Transition> {
        let transition =
            self.reconcile_owner(local).or_else(|| self.slots.reconcile(local, now))?;
        // A slot on offer is claimed only when the node is empty. Until then the offer can be
        // withdrawn, so a long drain cannot start work after a window has closed.
        let is_claim =
            matches!(transition, Transition::Grant(Grant { state: GrantState::Wanted, .. }));
        let must_drain_first = self.draining_job(local).is_some_and(|job| !job.has_begun());
        if is_claim && must_drain_first && self.check_empty(local).is_err() {
            return None;
        }
        Some(transition)
    }

    fn admit(&self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        let slot = self.slots.admit(local, transition);
        let owns_drain = local.journal.job.as_ref().is_some_and(|job| job.owns_slurm_drain);
        if *transition == Transition::Finish && owns_drain {
            return slot.and(self.check_back(local));
        }
        if !slurm_drain::needs_empty_node(&local.journal, transition) {
            return slot;
        }
        // Both must agree. The reason shown is the drain's once it has started, and the slot's before.
        let drain = self.check_empty(local);
        if self.draining_job(local).is_some() { drain.and(slot) } else { slot.and(drain) }
    }

    fn idle_reason(&self, local: &LocalState) -> Option<WaitReason> {
        self.slots.idle_reason(local).or_else(|| {
            let latest = self.slurm.latest.borrow();
            let exchange = latest.as_ref()?;
            slurm_drain::idle_reason(&exchange.request, &exchange.answer)
        })
    }

    fn has_slot(&self, local: &LocalState) -> bool {
        self.slots.has_slot(local)
    }

    fn start_calls(&mut self, local: &LocalState) {
        self.slurm.set(self.request(local));
        self.slots.start_calls(local);
    }

    fn confirm(&mut self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        self.slots.confirm(local, transition)
    }
}
