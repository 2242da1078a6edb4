//! The only ways in which a job changes. Pure.

use std::sync::Arc;

use super::plan;
use jiff::Timestamp;

use super::journal::{
    Change, Ending, Fault, Grant, GrantState, Installed, Job, Journal, LocalState, Progress,
    Reason, Revision, Slot, StepId, Target, Unsettled, Work,
};
use super::observation::Discovery;
use super::requests::NodeRequests;
use crate::health::inventory::Inventory;
use crate::model::hold::Hold;
use crate::model::names::Name;
use crate::model::package::Stage;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now};

/// One boot is a power cut and two are bad luck. Three mean that the work crashes the host.
const UNASKED_BOOTS_TO_FAIL: u32 = 3;
const ENDINGS_KEPT: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Transition {
    Begin(Box<Job>),
    /// The node already is as this revision asks.
    Skip {
        revision: Revision,
        drops_job: bool,
    },
    Refuse(Revision),
    Claim(Inventory),
    Start,
    /// The last daemon died between recording a start and making it.
    Unstart,
    Complete,
    /// The current task has found this out, and the rest of the job follows from it.
    Found(Discovery),
    Error {
        fault: Fault,
        failed: bool,
    },
    /// The reboot command is gone without a complaint. That proves nothing.
    RebootRequested,
    Rebooted,
    BootedUnasked,
    /// A stage's check no longer passes after an unasked boot.
    Redo {
        holds: bool,
    },
    Finish,
    Retry,
    Abort,
    /// `verify` then asks only that the node has no fault.
    ForgetBaseline,
    /// Forgets a job that has not claimed a slot.
    Drop,
    Hold(Option<Hold>),
    NodeRequests(Box<NodeRequests>),

    // Only a coordinator asks for the rest.
    Enqueue(Arc<Rollout>),
    /// Unlike a cluster's Rollout, it needs no cluster to run, and answers no other job's failure.
    EnqueueOwn(Arc<Rollout>),
    Withdraw(Revision),
    Grant(Grant),
    /// The closed grant is known to be closed on the other side too.
    GaveBack,
    /// Retries the job, if it has failed.
    RetryOrder(u64),
    /// This node claimed a grant, and the journal that knew of it is gone.
    Orphaned {
        rollout: Arc<Rollout>,
        grant: u64,
        retry_order: Option<u64>,
    },
}

impl Transition {
    /// Whether it declares work done that a power cut could still undo.
    pub fn needs_flush(&self, journal: &Journal) -> bool {
        let work = journal.job.as_ref().and_then(Job::current).map(|task| &task.work);
        match self {
            Self::Start => work == Some(&Work::Reboot),
            // With no check, nothing could tell afterwards that its files were lost.
            Self::Complete => matches!(work, Some(Work::Script { has_check: false, .. })),
            Self::Finish | Self::Begin(_) => journal.has_begun(),
            _ => false,
        }
    }

    pub fn apply(&self, local: &mut LocalState, boot: &BootId, now: Now) {
        let journal = &mut local.journal;
        match self {
            Self::Begin(job) => {
                journal.abandon_job(now.wall);
                journal.queue.retain(|request| request.revision != job.revision);
                journal.job = Some((**job).clone());
            }
            Self::Skip { revision, drops_job } => {
                if *drops_job {
                    journal.abandon_job(now.wall);
                }
                local.adopt(*revision);
                local.journal.end(*revision, Ending::Complete);
            }
            Self::Refuse(revision) => journal.end(*revision, Ending::Refused),
            Self::Drop => journal.abandon_job(now.wall),
            Self::Finish => local.finish_job(now.wall),
            Self::Found(discovery) => local.learn(discovery, now),
            Self::Enqueue(rollout) => {
                let failed = journal.job.as_ref().filter(|job| job.failure().is_some());
                let after_failure_of = failed.map(|job| job.revision);
                let revision = local.enqueue(Rollout::clone(rollout), true, after_failure_of);
                local.journal.coordinated.insert(revision);
            }
            Self::EnqueueOwn(rollout) => {
                local.enqueue(Rollout::clone(rollout), true, None);
            }
            Self::Hold(hold) => journal.hold.clone_from(hold),
            Self::NodeRequests(petitions) => journal.set_petitions(NodeRequests::clone(petitions)),
            Self::GaveBack => journal.grant = None,
            Self::Withdraw(revision) => journal.end(*revision, Ending::Replaced),
            Self::Grant(grant) => {
                journal.grant = Some(*grant);
                // The baseline must be read after the drain, not before the wait for it.
                if let Some(job) = journal.job.as_mut().filter(|job| job.slot.is_none()) {
                    job.moved = now;
                }
            }
            Self::RetryOrder(order) => {
                journal.retry_order = Some(*order);
                if journal.job.as_ref().is_some_and(|job| job.failure().is_some()) {
                    Self::Retry.advance(journal, boot, now);
                }
            }
            Self::Orphaned { rollout, grant, retry_order } => {
                journal.grant = Some(Grant { number: *grant, state: GrantState::Claimed });
                journal.retry_order = *retry_order;
                local.fail_forgotten_job(rollout, boot, now);
                local
                    .journal
                    .coordinated
                    .extend(local.journal.job.as_ref().map(|job| job.revision));
            }
            _ => self.advance(journal, boot, now),
        }
        let Journal { coordinated, job, queue, .. } = &mut local.journal;
        coordinated.retain(|it| {
            job.iter().any(|job| job.revision == *it)
                || queue.iter().any(|queued| queued.revision == *it)
        });
    }

    fn advance(&self, journal: &mut Journal, boot: &BootId, now: Now) {
        let next_step = journal.next_step();
        let Some(job) = &mut journal.job else { return };
        job.moved = now;
        match self {
            Self::Claim(baseline) => {
                job.slot = Some(Slot { since: now.wall, baseline: baseline.clone() });
                // A node that has left its cluster is its own coordinator again.
                journal.grant.take_if(|grant| grant.state != GrantState::Claimed);
            }
            Self::Start => {
                job.start(next_step);
                journal.last_step = job.running.unwrap_or(journal.last_step);
            }
            Self::Rebooted => {
                job.complete_task();
                job.boot = boot.clone();
            }
            Self::BootedUnasked => {
                job.note_unasked_boot();
                job.boot = boot.clone();
            }
            Self::Complete => job.complete_task(),
            Self::Redo { holds } => job.redo_task(*holds),
            Self::Retry => job.forgive(),
            Self::ForgetBaseline => {
                job.repaired_faults.clear();
                job.slot.iter_mut().for_each(|slot| slot.baseline = Inventory::default());
                job.forgive();
            }
            Self::Abort => job.halt = Some(Fault::new(Reason::Aborted, "a person aborted the job")),
            _ => self.settle_step(job),
        }
    }

    /// Records a step that ended without completing its task.
    fn settle_step(&self, job: &mut Job) {
        job.running = None;
        let Some(task) = job.current_mut() else { return };
        match self {
            Self::Unstart => {
                task.tries = task.tries.saturating_sub(1);
                // An earlier request for a reboot may still be granted.
                if task.work != Work::Reboot || task.tries == 0 {
                    task.progress = Progress::Pending;
                }
            }
            Self::Error { fault, failed } => {
                if fault.reason == Reason::Killed && task.work != Work::Reboot {
                    task.tries = task.tries.saturating_sub(1);
                    task.kills = task.kills.saturating_add(1);
                }
                task.progress = Progress::Erroring { fault: fault.clone(), failed: *failed };
            }
            _ => {}
        }
    }
}

impl Job {
    fn start(&mut self, step: StepId) {
        let Some(task) = self.current_mut() else { return };
        task.progress = Progress::InProgress;
        task.tries = task.tries.saturating_add(1);
        let (stage, packages) = (task.stage, task.packages.clone());
        if stage != Stage::Verify {
            self.running = Some(step);
            for target in self.targets.iter_mut().filter(|it| packages.contains(&it.name)) {
                target.touched |= stage != Stage::Prepare;
            }
        }
    }

    fn complete_task(&mut self) {
        self.running = None;
        let Some(task) = self.current_mut() else { return };
        (task.progress, task.recheck) = (Progress::Complete, false);
        if task.stage == Stage::Interrupt {
            let packages = task.packages.clone();
            for target in &mut self.targets {
                target.interrupted |= packages.contains(&target.name);
            }
        }
    }

    /// The package's later stages built on what was lost, so they run again too. A reboot does not:
    /// all that came before it was flushed.
    fn redo_task(&mut self, holds: bool) {
        self.running = None;
        let mut ahead = self.tasks.iter_mut().skip_while(|it| it.progress == Progress::Complete);
        let Some(task) = ahead.next() else { return };
        let fault = Fault::new(Reason::Killed, "its check fails since an unasked boot");
        task.progress = Progress::Erroring { fault, failed: holds };
        (task.recheck, task.tries) = (false, 0);
        for later in ahead.filter(|it| it.recheck || it.progress == Progress::Complete) {
            let builds_on_it = task.stage != Stage::Prepare
                && task.packages.iter().any(|it| later.packages.contains(it));
            if builds_on_it && later.work != Work::Reboot {
                (later.progress, later.recheck, later.tries) = (Progress::Pending, false, 0);
            }
        }
    }

    fn note_unasked_boot(&mut self) {
        // A person may well power-cycle a failed node, and a job with no slot has changed nothing.
        if self.slot.is_some() && self.failure().is_none() {
            self.unasked_boots = self.unasked_boots.saturating_add(1);
            if self.unasked_boots >= UNASKED_BOOTS_TO_FAIL {
                let detail = format!("the host booted {} times unasked", self.unasked_boots);
                self.halt = Some(Fault::new(Reason::Killed, detail));
            }
        }
        for task in self.tasks.iter_mut().filter(|task| task.progress == Progress::Complete) {
            if matches!(task.work, Work::Script { has_check: true, .. }) {
                (task.progress, task.recheck) = (Progress::Pending, true);
                (task.tries, task.kills) = (0, 0);
            }
        }
    }

    fn forgive(&mut self) {
        (self.halt, self.unasked_boots) = (None, 0);
        for task in &mut self.tasks {
            if let Progress::Erroring { failed, .. } = &mut task.progress {
                (*failed, task.tries, task.kills) = (false, 0, 0);
                if task.work == Work::Verify {
                    task.progress = Progress::Pending;
                }
            }
        }
    }
}

impl Journal {
    pub fn end(&mut self, revision: Revision, ending: Ending) {
        self.queue.retain(|request| request.revision != revision);
        self.ended.push((revision, ending));
        self.ended.drain(..self.ended.len().saturating_sub(ENDINGS_KEPT));
    }

    /// Keeps what the job finished, and remembers what it left half done.
    pub fn abandon_job(&mut self, now: Timestamp) {
        let Some(job) = self.job.take() else { return };
        let reason = job.failure().map(|fault| fault.reason);
        for target in job.targets.iter().filter(|target| target.touched) {
            let unfinished = job.tasks.iter().find(|task| {
                task.progress != Progress::Complete && task.packages.contains(&target.name)
            });
            match unfinished.filter(|task| task.work != Work::Verify) {
                None => self.settle(&job.rollout, target, now),
                Some(task) => {
                    let unsettled = Unsettled {
                        rollout: job.rollout.clone(),
                        target: target.clone(),
                        stage: task.stage,
                        reason: reason.unwrap_or(Reason::Aborted),
                        since: now,
                    };
                    self.unsettled.insert(target.name.clone(), unsettled);
                }
            }
        }
        self.end(job.revision, reason.map_or(Ending::Replaced, |_| Ending::Failed));
    }

    fn settle(&mut self, rollout: &Name, target: &Target, since: Timestamp) {
        let Target { name, version, revision, change, content, .. } = target.clone();
        self.unsettled.remove(&name);
        if change == Change::Uninstall {
            self.installed.remove(&name);
        } else {
            let rollout = rollout.clone();
            self.installed.insert(name, Installed { rollout, version, revision, content, since });
        }
    }
}

impl LocalState {
    fn finish_job(&mut self, now: Timestamp) {
        let Some(job) = self.journal.job.take() else { return };
        for target in &job.targets {
            self.journal.settle(&job.rollout, target, now);
        }
        self.adopt(job.revision);
        self.journal.end(job.revision, Ending::Complete);
        if let Some(grant) = &mut self.journal.grant {
            grant.state = GrantState::Closed;
        }
    }

    fn learn(&mut self, discovery: &Discovery, now: Now) {
        let Some(mut job) = self.journal.job.clone() else { return };
        let about = job.current().map(|task| task.packages.clone()).unwrap_or_default();
        let step = job.running.take();
        for target in job.targets.iter_mut().filter(|it| about.contains(&it.name)) {
            match discovery {
                Discovery::Content(content) => {
                    target.content = step;
                    self.contents.extend(step.map(|it| (it, Arc::clone(content))));
                }
                Discovery::Needed(true) => target.needed = true,
                Discovery::Needed(false) => self.journal.settle(&job.rollout, target, now.wall),
            }
        }
        job.targets
            .retain(|it| *discovery != Discovery::Needed(false) || !about.contains(&it.name));
        self.journal.job = Some(job.clone());
        self.plan_again(&job, now);
    }

    /// It keeps the job's boot, so that a boot which has not been looked at yet still is.
    fn plan_again(&mut self, before: &Job, now: Now) {
        let Some(rollout) = self.documents.get(&before.revision) else { return };
        let mut job = Job {
            unasked_boots: before.unasked_boots,
            halt: before.halt.clone(),
            forbids_interrupt: before.forbids_interrupt,
            ..plan::job(self, rollout, before.revision, &before.boot, now)
        };
        let is_forbidden = job.forbids_interrupt && job.will_interrupt();
        if job.slot.is_none() && (is_forbidden || job.targets.is_empty()) {
            self.journal.job = None;
            if !is_forbidden {
                self.adopt(job.revision);
            }
            return self
                .journal
                .end(job.revision, if is_forbidden { Ending::Refused } else { Ending::Complete });
        }
        if is_forbidden {
            job.halt = Some(Fault::new(
                Reason::Aborted,
                "it needs an interrupt, which `agent retry` allows",
            ));
            job.forbids_interrupt = false;
        }
        self.journal.job = Some(job);
    }

    /// Starting over instead would reboot a diskless node for ever.
    fn fail_forgotten_job(&mut self, rollout: &Rollout, boot: &BootId, now: Now) {
        let revision = self.enqueue(rollout.clone(), true, None);
        let job = Job {
            slot: Some(Slot { since: now.wall, baseline: Inventory::default() }),
            halt: Some(Fault::new(
                Reason::Killed,
                "the journal was lost in the middle of this job",
            )),
            ..plan::job(self, rollout, revision, boot, now)
        };
        self.journal.queue.retain(|request| request.revision != revision);
        self.journal.job = Some(job);
    }

    /// The Rollout becomes the owner of its packages, also of those that needed no change.
    fn adopt(&mut self, revision: Revision) {
        let Some(rollout) = self.documents.get(&revision) else { return };
        for package in &rollout.packages {
            if let Some(installed) = self.journal.installed.get_mut(&package.name) {
                (installed.rollout, installed.revision) = (rollout.name.clone(), revision);
            }
        }
    }
}
