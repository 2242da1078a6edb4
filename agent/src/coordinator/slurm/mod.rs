//! Drains a node in Slurm for a job or a fault, and resumes it afterwards.
//!
//! Nothing of this is in the journal. What we want follows from the job and the verdict, and what we
//! did is in the node's reason, so a restart at any moment loses nothing.

pub mod rules;
mod scheduler;

use std::sync::Arc;

use tokio::sync::{Notify, watch};

use super::Slots;
use super::errand::{Answer, Errand, Server};
use crate::config::Config;
use crate::health::Monitor;
use crate::host::Uptime;
use crate::maintenance::Coordinator;
use crate::maintenance::journal::{Books, Grant, GrantState, Job};
use crate::maintenance::transition::Transition;
use crate::package::Stage;
use crate::text;
use rules::{NodeView, Wish};
pub use scheduler::Scheduler;

const DRAIN: &str = "the drain in Slurm";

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
        let jobs = if Self::is_ongoing(question) { self.jobs().await? } else { Vec::new() };
        Ok(Reply { node, jobs })
    }

    /// Jobs end, and a person may resume the node.
    fn is_ongoing(question: &Question) -> bool {
        !matches!(question.wish, Wish::Back { .. })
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
pub(super) struct Workload(watch::Receiver<Option<(Question, Answer<Reply>)>>);

impl Workload {
    pub fn has_left(&self) -> Result<(), String> {
        let latest = self.0.borrow();
        emptiness(latest.as_ref().filter(|(it, _)| Scheduler::is_ongoing(it)).map(|(_, it)| it))
    }
}

pub(super) struct Drainer {
    slots: Box<dyn Slots>,
    errand: Errand<Scheduler>,
    monitor: Monitor,
    is_enabled: bool,
}

impl Drainer {
    pub fn spawn(
        scheduler: Scheduler,
        slots: Box<dyn Slots>,
        config: &Config,
        monitor: &Monitor,
        news: &Arc<Notify>,
    ) -> Self {
        let (errand, monitor) = (Errand::spawn(scheduler, news), monitor.clone());
        Self { slots, errand, monitor, is_enabled: config.maintenance.enabled }
    }

    pub fn workload(&self) -> Workload {
        Workload(self.errand.latest.clone())
    }

    fn draining_job<'a>(&self, books: &'a Books) -> Option<&'a Job> {
        let is_due =
            books.journal.has_begun() || (self.is_enabled && self.slots.offers_slot(books));
        books.journal.job.as_ref().filter(|job| job.drains && is_due)
    }

    fn question(&self, books: &Books) -> Option<Question> {
        let (pass, job) = (self.monitor.latest(), self.draining_job(books));
        let wish = rules::wish(
            pass.as_ref().map(|it| &it.health),
            pass.as_ref().is_some_and(|it| it.is_settling),
            job.map(|job| &*job.rollout),
        )?;
        let is_at_a_threshold = |job: &&Job| {
            job.slot.is_none() || job.current().is_some_and(|it| it.stage == Stage::Interrupt)
        };
        Some(Question { wish, since: job.filter(is_at_a_threshold).map(|job| job.moved.uptime) })
    }

    fn is_empty(&self, books: &Books) -> Result<(), String> {
        let question = self.question(books).filter(Scheduler::is_ongoing);
        emptiness(question.and_then(|it| self.errand.answer_to(&it)).as_ref())
    }
}

impl Coordinator for Drainer {
    fn instruct(&self, books: &Books) -> Option<Transition> {
        self.errand.put(self.question(books));
        // A slot that is on offer is claimed only when the node is empty. Until then it can be
        // withdrawn, so a long drain cannot start work after a window has closed.
        self.slots.instruct(books).filter(|it| {
            !matches!(it, Transition::Grant(Grant { state: GrantState::Wanted, .. }))
                || books.journal.has_begun()
                || self.draining_job(books).is_none()
                || self.is_empty(books).is_ok()
        })
    }

    fn permit(&self, books: &Books, transition: &Transition) -> Result<(), String> {
        let job = books.journal.job.as_ref().filter(|job| job.drains);
        let needs_empty = job.and_then(Job::current).is_some_and(|task| match transition {
            Transition::Claim(_) => true,
            Transition::Start => task.stage.needs_drain(),
            _ => false,
        });
        // Whichever of the two is holding things up is asked first, for its reason.
        if needs_empty && self.draining_job(books).is_some() {
            self.is_empty(books)?;
        }
        self.slots.permit(books, transition)?;
        if needs_empty { self.is_empty(books) } else { Ok(()) }
    }

    fn awaits(&self, books: &Books) -> Option<String> {
        const RESUME: &str = "Slurm to take the node back";
        let own = match &*self.errand.latest.borrow() {
            Some((_, Ok(reply))) => reply.node.is_drained_for_job().then(|| RESUME.to_owned()),
            Some((_, Err(cause))) => Some(format!("Slurm to answer: {cause}")),
            None => None,
        };
        self.slots.awaits(books).or(own)
    }
}
