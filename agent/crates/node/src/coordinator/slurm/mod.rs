//! The coordinator that drains the node in Slurm for a job or a fault, and resumes it afterwards.
//!
//! What we want follows from the job and the verdict. What we did is in the Slurm node's `Reason`, and
//! in the journal too, so a restart at any moment loses nothing.

pub mod refusal;
pub mod scheduler;
mod server;

use std::sync::Arc;

use nodekeeper_core::job::journal::{Grant, GrantState, Job, LocalState};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::time::{Now, Uptime};
use nodekeeper_core::slot::coordinator::{Coordinator, SlotSource};
use nodekeeper_core::slot::fault_drain::Permission;
use nodekeeper_core::slot::slurm::{self, DesiredState};
use nodekeeper_core::slot::slurm_drain;
use nodekeeper_core::slot::slurm_request::SlurmRequest;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::scheduler::Scheduler;
use self::server::SlurmServer;
use super::background::{BackgroundCall, Latest};
use crate::context::Context;
use crate::host::clock;
use crate::probes::monitor::Monitor;

/// Lets another coordinator see whether the node's jobs in Slurm have ended.
pub struct Workload {
    latest: Latest<SlurmServer>,
    is_drain_refused: watch::Receiver<bool>,
}

impl Workload {
    pub(super) fn check_empty(&self) -> Result<(), WaitReason> {
        if *self.is_drain_refused.borrow() {
            return Err(WaitReason::SlurmDrainLimit);
        }
        let latest = self.latest.borrow();
        let of_drain = latest.as_ref().filter(|exchange| exchange.request.lists_jobs);
        slurm_drain::check_empty(of_drain.map(|exchange| &exchange.answer))
    }
}

/// Wraps the coordinator that gives the slot, and adds the drain between the offer and the claim.
pub struct SlurmCoordinator {
    slots: Box<dyn SlotSource>,
    slurm: BackgroundCall<SlurmServer>,
    monitor: Monitor,
    is_maintenance_enabled: bool,
    /// The time of the job's last move, once only Slurm's word is missing for its next step.
    step_due_since: Option<Uptime>,
    /// Since when a fault has been waiting for the controller's permission to drain the node.
    permission_awaited_since: Option<Uptime>,
    is_drain_refused: watch::Sender<bool>,
    alarm: JoinSet<()>,
    runtime: Handle,
    wake: Arc<Notify>,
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
            slurm: BackgroundCall::spawn(SlurmServer::new(scheduler), wake),
            monitor: monitor.clone(),
            is_maintenance_enabled: context.settings.enabled,
            step_due_since: None,
            permission_awaited_since: None,
            is_drain_refused: watch::Sender::new(false),
            alarm: JoinSet::new(),
            runtime: Handle::current(),
            wake: Arc::clone(wake),
        }
    }

    pub fn workload(&self) -> Workload {
        Workload {
            latest: self.slurm.latest.clone(),
            is_drain_refused: self.is_drain_refused.subscribe(),
        }
    }

    /// The job, if the node is to be drained for it now.
    fn draining_job<'a>(&self, local: &'a LocalState) -> Option<&'a Job> {
        let job = local.journal.job.as_ref()?;
        let is_due =
            job.has_begun() || (self.is_maintenance_enabled && self.slots.offers_slot(local));
        (job.drains() && is_due).then_some(job)
    }

    /// What the node's quarantine, health and job call for, before the controller has had its say.
    fn desired_state(&self, local: &LocalState, job: Option<&str>) -> DesiredState {
        let pass = self.monitor.latest();
        let is_settling = pass.as_ref().is_some_and(|pass| pass.is_settling);
        let health = pass.as_ref().map(|pass| &pass.health);
        match slurm::desired_state(local.journal.quarantine.in_force(), health, is_settling, job) {
            DesiredState::InService { .. }
                if !self.slots.is_quarantine_known(local)
                    || self.slots.may_be_power_cycled(local) =>
            {
                DesiredState::Unchanged
            }
            desired => desired,
        }
    }

    /// Only a drain that the node decides on needs permission, and only before it is made.
    fn permission(&self, local: &LocalState, desired: &DesiredState) -> Permission {
        if desired.is_automatic_drain() && !local.journal.drain_ownership().for_fault {
            self.slots.fault_drain_permission(clock::now())
        } else {
            Permission::Given
        }
    }

    /// Times the wait for the controller's permission, and has the engine woken when it is over.
    fn follow_permission(&mut self, local: &LocalState) {
        let permission = self.permission(local, &self.desired_state(local, None));
        let is_refused = permission == Permission::Refused;
        // The engine has already asked the other coordinators in this turn.
        if self.is_drain_refused.send_replace(is_refused) != is_refused {
            self.wake.notify_one();
        }
        let Permission::Awaited { timeout } = permission else {
            self.permission_awaited_since = None;
            return;
        };
        let now = clock::uptime();
        let since = *self.permission_awaited_since.get_or_insert(now);
        // Dropping the last turn's set aborts its alarm.
        self.alarm = JoinSet::new();
        if let Some(left) = timeout.checked_sub(now.since(since)) {
            let wake = Arc::clone(&self.wake);
            let ring = async move {
                sleep(left).await;
                wake.notify_one();
            };
            self.alarm.spawn_on(ring, &self.runtime);
        }
    }

    fn request(&self, local: &LocalState) -> Option<SlurmRequest> {
        let draining_job = self.draining_job(local);
        let unverified = draining_job.filter(|job| !job.is_verified()).map(|job| &*job.rollout);
        let desired = self.desired_state(local, unverified);
        let desired = self
            .permission(local, &desired)
            .after_waiting(self.permission_awaited_since, clock::uptime())
            .restrict(desired, unverified);
        let job = local.journal.job.as_ref();
        let is_step_due = job.is_some_and(|job| Some(job.moved.uptime) == self.step_due_since);
        SlurmRequest::new(desired, &local.journal, draining_job, is_step_due)
    }

    fn reconcile_owner(&self, local: &LocalState, now: Now) -> Option<Transition> {
        let latest = self.slurm.latest.borrow();
        let reply = latest.as_ref()?.answer.as_ref().ok()?;
        let (journal, is_job_draining) = (&local.journal, self.draining_job(local).is_some());
        slurm_drain::recover_quarantine(journal, &reply.node, now.wall)
            .or_else(|| slurm_drain::reconcile_owner(journal, is_job_draining, &reply.node))
            .or_else(|| slurm_drain::note_others_drain(journal, &reply.node))
    }

    fn check_back(&self, local: &LocalState) -> Result<(), WaitReason> {
        let request = self.request(local);
        let answer = request.as_ref().and_then(|request| self.slurm.answer_to(request));
        slurm_drain::check_back(request.as_ref().zip(answer.as_ref()))
    }

    /// Asks Slurm anew before a step that needs no empty node. This is not done in `admit`, so that a
    /// job which waits for something else costs slurmctld nothing.
    fn check_step(&mut self, local: &LocalState, job: &Job) -> Result<(), WaitReason> {
        self.step_due_since = Some(job.moved.uptime);
        let request = self.request(local);
        self.slurm.set(request.clone());
        slurm_drain::check_step(request.and_then(|request| self.slurm.answer_to(&request)).as_ref())
    }

    fn check_empty(&self, local: &LocalState) -> Result<(), WaitReason> {
        let request = self.request(local).filter(|request| request.lists_jobs);
        slurm_drain::check_empty(
            request.and_then(|request| self.slurm.answer_to(&request)).as_ref(),
        )
    }
}

impl Coordinator for SlurmCoordinator {
    fn reconcile(&self, local: &LocalState, now: Now) -> Option<Transition> {
        let transition =
            self.reconcile_owner(local, now).or_else(|| self.slots.reconcile(local, now))?;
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
        if *transition == Transition::Finish && local.journal.drain_ownership().by_job {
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
        let refusal = self.is_drain_refused.borrow().then_some(WaitReason::SlurmDrainLimit);
        self.slots.idle_reason(local).or(refusal).or_else(|| {
            let latest = self.slurm.latest.borrow();
            let exchange = latest.as_ref()?;
            slurm_drain::idle_reason(&exchange.request, &exchange.answer)
        })
    }

    fn has_slot(&self, local: &LocalState) -> bool {
        self.slots.has_slot(local)
    }

    fn start_calls(&mut self, local: &LocalState) {
        self.follow_permission(local);
        self.slurm.set(self.request(local));
        self.slots.start_calls(local);
    }

    fn confirm(&mut self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        if let Some(job) = &local.journal.job
            && transition.starts_step(job)
            && !slurm_drain::needs_empty_node(&local.journal, transition)
        {
            self.check_step(local, job)?;
        }
        self.slots.confirm(local, transition)
    }
}
