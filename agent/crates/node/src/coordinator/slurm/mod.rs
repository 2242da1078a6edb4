//! Drains a node in Slurm for a job or a fault, and resumes it afterwards.
//!
//! Nothing of this is in the journal. What we want follows from the job and the verdict, and what we
//! did is in the node's reason, so a restart at any moment loses nothing.

pub mod scheduler;

use std::sync::Arc;
use std::time::Duration;

use self::scheduler::Scheduler;
use nodekeeper_core::job::journal::{Grant, GrantState, Job, LocalState};
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::model::time::Uptime;
use nodekeeper_core::slot::coordinator::{Coordinator, Slots};
use nodekeeper_core::slot::slurm::{self, NodeView, Wish};
use nodekeeper_core::text;
use tokio::sync::{Notify, watch};

use super::background::{Again, Answer, Errand, Server};
use crate::probes::monitor::Monitor;
use crate::step::orders::Context;

const DRAIN: &str = "the drain in Slurm";
const BETWEEN_IDLE_READS: Duration = Duration::from_mins(5);

#[derive(Clone, PartialEq)]
pub struct Question {
    wish: Wish,
    /// Makes it a new question just before the claim and each interrupt, which need a live read.
    since: Option<Uptime>,
}

#[derive(Clone, PartialEq)]
pub struct Reply {
    node: NodeView,
    jobs: Vec<String>,
}

impl Server for Scheduler {
    type Question = Question;
    type Reply = Reply;

    async fn ask(&self, question: &Question) -> Answer<Reply> {
        let node = self.fulfil(&question.wish).await?;
        // Listed after the drain has been seen, or a job could start after the listing.
        let jobs = if question.wants_out() { self.jobs().await? } else { Vec::new() };
        Ok(Reply { node, jobs })
    }

    /// Jobs end, a person may resume the node, and `agent slurm-check` may drain it.
    fn again(question: &Question, reply: &Reply) -> Again {
        if question.wants_out() || reply.node.is_due_back(&question.wish) {
            Again::Soon
        } else {
            Again::After(BETWEEN_IDLE_READS)
        }
    }
}

impl Question {
    fn wants_out(&self) -> bool {
        !matches!(self.wish, Wish::Back { .. })
    }
}

/// `Err` completes "waiting for".
fn emptiness(answer: Option<&Answer<Reply>>) -> Result<(), String> {
    match answer {
        Some(Ok(Reply { jobs, .. })) if !jobs.is_empty() => {
            Err(format!("{DRAIN}: jobs on the node: {}", text::first_few(jobs.iter(), 3)))
        }
        Some(Ok(Reply { node, .. })) if node.is_out() && !node.is_busy() => Ok(()),
        Some(Err(cause)) => Err(format!("{DRAIN}: {cause}")),
        Some(Ok(_)) | None => Err(DRAIN.into()),
    }
}

/// Whether the node is drained and empty, as last seen.
pub struct Workload(watch::Receiver<Option<(Question, Answer<Reply>)>>);

impl Workload {
    pub fn has_left(&self) -> Result<(), String> {
        let latest = self.0.borrow();
        emptiness(latest.as_ref().filter(|(it, _)| it.wants_out()).map(|(_, it)| it))
    }
}

pub struct Drainer {
    slots: Box<dyn Slots>,
    errand: Errand<Scheduler>,
    monitor: Monitor,
    is_enabled: bool,
}

impl Drainer {
    pub fn spawn(
        scheduler: Scheduler,
        slots: Box<dyn Slots>,
        context: &Context,
        monitor: &Monitor,
        news: &Arc<Notify>,
    ) -> Self {
        let (errand, monitor) = (Errand::spawn(scheduler, news), monitor.clone());
        Self { slots, errand, monitor, is_enabled: context.settings.enabled }
    }

    pub fn workload(&self) -> Workload {
        Workload(self.errand.latest.clone())
    }

    fn draining_job<'a>(&self, local: &'a LocalState) -> Option<&'a Job> {
        let is_due =
            local.journal.has_begun() || (self.is_enabled && self.slots.offers_slot(local));
        local.journal.job.as_ref().filter(|job| job.drains && is_due)
    }

    fn question(&self, local: &LocalState) -> Option<Question> {
        let (pass, job) = (self.monitor.latest(), self.draining_job(local));
        let wish = slurm::wish(
            pass.as_ref().map(|it| &it.health),
            pass.as_ref().is_some_and(|it| it.is_settling),
            job.map(|job| &*job.rollout),
        )?;
        let is_at_a_threshold = |job: &&Job| {
            job.slot.is_none() || job.current().is_some_and(|it| it.stage == Stage::Interrupt)
        };
        Some(Question { wish, since: job.filter(is_at_a_threshold).map(|job| job.moved.uptime) })
    }

    fn is_empty(&self, local: &LocalState) -> Result<(), String> {
        let question = self.question(local).filter(Question::wants_out);
        emptiness(question.and_then(|it| self.errand.answer_to(&it)).as_ref())
    }
}

impl Coordinator for Drainer {
    fn instruct(&self, local: &LocalState) -> Option<Transition> {
        self.errand.put(self.question(local));
        // A slot that is on offer is claimed only when the node is empty. Until then it can be
        // withdrawn, so a long drain cannot start work after a window has closed.
        self.slots.instruct(local).filter(|it| {
            !matches!(it, Transition::Grant(Grant { state: GrantState::Wanted, .. }))
                || local.journal.has_begun()
                || self.draining_job(local).is_none()
                || self.is_empty(local).is_ok()
        })
    }

    fn permit(&self, local: &LocalState, transition: &Transition) -> Result<(), String> {
        let job = local.journal.job.as_ref().filter(|job| job.drains);
        let needs_empty = job.and_then(Job::current).is_some_and(|task| match transition {
            Transition::Claim(_) => true,
            Transition::Start => task.stage.needs_drain(),
            _ => false,
        });
        // Whichever of the two is holding things up is asked first, for its reason.
        if needs_empty && self.draining_job(local).is_some() {
            self.is_empty(local)?;
        }
        self.slots.permit(local, transition)?;
        if needs_empty { self.is_empty(local) } else { Ok(()) }
    }

    fn awaits(&self, local: &LocalState) -> Option<String> {
        const RESUME: &str = "Slurm to take the node back";
        let own = match &*self.errand.latest.borrow() {
            Some((asked, Ok(reply))) if reply.node.is_due_back(&asked.wish) => {
                Some("slurmd to register since the boot, so that the node can be resumed".into())
            }
            Some((_, Ok(reply))) => reply.node.is_drained_for_job().then(|| RESUME.to_owned()),
            Some((_, Err(cause))) => Some(format!("Slurm to answer: {cause}")),
            None => None,
        };
        self.slots.awaits(local).or(own)
    }
}
