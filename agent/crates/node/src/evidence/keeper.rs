//! The task that saves evidence when a fatal fault begins, and the coordinator that has it save
//! again before a reset or a reboot.

use std::sync::mpsc;

use nodekeeper_core::evidence::Occasion;
use nodekeeper_core::evidence::schedule::Schedule;
use nodekeeper_core::job::journal::{LocalState, StepId};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::finding::Finding;
use nodekeeper_core::slot::coordinator::Coordinator;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use super::saver::{Saver, TIMEOUT};
use crate::host::clock;
use crate::probes::monitor::Monitor;

struct Request {
    occasion: Occasion,
    /// What the job is repairing. Just after a restart, no pass shows that yet.
    faults: Vec<Finding>,
    /// Dropped once the evidence is saved, or cannot be.
    _done: mpsc::Sender<()>,
}

/// It goes last among the coordinators, so that it saves only for a move that all have confirmed.
pub struct EvidenceKeeper {
    requests: UnboundedSender<Request>,
    /// The engine may confirm the start of one step many times.
    saved_for: Option<StepId>,
}

impl EvidenceKeeper {
    /// Must be called inside the runtime.
    pub fn spawn(saver: Saver, monitor: &Monitor) -> Self {
        let (requests, inbox) = unbounded_channel();
        tokio::spawn(run(saver, monitor.clone(), inbox));
        Self { requests, saved_for: None }
    }
}

impl Coordinator for EvidenceKeeper {
    /// Never refuses, since a node that stays broken is worse than one with no evidence.
    fn confirm(&mut self, local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        let step = Some(local.journal.next_step());
        if let (Transition::Start, Some(job)) = (transition, &local.journal.job)
            && let Some(occasion) = Occasion::before_task_of(job)
            && self.saved_for != step
        {
            self.saved_for = step;
            let (done, wait_for_done) = mpsc::channel();
            let faults = job.repaired_faults.clone();
            drop(self.requests.send(Request { occasion, faults, _done: done }));
            let _ = wait_for_done.recv_timeout(TIMEOUT);
        }
        Ok(())
    }
}

/// Runs until the [`EvidenceKeeper`] is dropped.
async fn run(mut saver: Saver, mut monitor: Monitor, mut inbox: UnboundedReceiver<Request>) {
    let mut schedule = Schedule::new(saver.saved_faults().await);
    loop {
        if let Some(pass) = monitor.latest() {
            schedule.observe(&pass.health.findings, &pass.logged_faults);
        }
        // Each of these waits can be cancelled, and loses nothing by it.
        let (occasion, request) = tokio::select! {
            biased;
            request = inbox.recv() => match request {
                Some(request) => (request.occasion, Some(request)),
                None => return,
            },
            occasion = next_due(&schedule) => (occasion, None),
            Ok(()) = monitor.passes.changed() => continue,
        };
        if request.is_some() {
            monitor.flush_faults().await;
        }
        let mut subject = schedule.pending_subject();
        if let Some(pass) = monitor.latest() {
            subject.add(&pass.health.findings, &pass.logged_faults);
        }
        subject.add(request.iter().flat_map(|request| &request.faults), &[]);
        match saver.save(occasion, subject, monitor.kernel_lines(), monitor.snapshot()).await {
            Ok(()) => schedule.note_saved(occasion, clock::uptime()),
            Err(error) => {
                tracing::warn!("{error:#}");
                schedule.note_failure(clock::uptime());
            }
        }
    }
}

async fn next_due(schedule: &Schedule) -> Occasion {
    let Some((occasion, due)) = schedule.due() else { return std::future::pending().await };
    // Even a sleep of no length would let a storm of passes go first, again and again.
    let left = due.since(clock::uptime());
    if !left.is_zero() {
        sleep(left).await;
    }
    occasion
}
