//! Every way in which the journal can change, and the one match that applies them.

use std::sync::Arc;

use super::journal::{
    Baseline, DrainOwnership, Ending, Failure, Grant, GrantState, Job, Journal, LocalState,
    QueueEntry, Revision, Work,
};
use super::observation::Discovery;
use super::quarantine_state::QuarantineState;
use super::requests::{NodeRequests, RebootCommand};
use super::self_tests::Asked;
use super::slot_state::SlotState;
use super::{ending, progress, queue, replan};
use crate::health::inventory::Inventory;
use crate::model::author::Author;
use crate::model::hold::Hold;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Now, Timer};
use crate::selftest::result::Run;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Transition {
    // From the lifecycle.
    /// A queued Rollout becomes the job, and replaces any job that is there.
    Begin(Box<Job>),
    /// The node is already as this revision asks.
    Skip {
        revision: Revision,
        drops_job: bool,
    },
    /// This revision needs an interrupt that nobody has allowed.
    Refuse(Revision),
    /// The job begins to use its slot, with this hardware as the baseline for `verify`.
    TakeSlot(Inventory),
    /// The current task's step is about to be launched.
    Start,
    /// The last daemon died between recording a start and launching the step.
    UndoStart,
    Complete,
    /// A fetch or a `needed` check has its answer, so the job is planned again.
    Found(Discovery),
    /// The job's own self-test has a result.
    SelfTested(Arc<Run>),
    Error {
        failure: Failure,
        failed: bool,
    },
    /// The reboot command ended without an error, which does not prove a reboot.
    RebootRequested,
    /// The boot id changed after we asked for a reboot.
    Rebooted,
    /// The boot id changed though we had not asked, as after a power cut.
    UnexpectedBoot,
    /// A completed stage's check no longer passes after an unexpected boot.
    RecheckFailed {
        failed: bool,
    },
    /// The node is verified. This is the only transition by which a job gives its slot back.
    Finish,
    /// Fails the job with no step to blame, as when the host lacks a program that it needs.
    Halt(Failure),

    // From an operator's command, or from a coordinator.
    Retry,
    Abort,
    /// An operator accepted the hardware as it is, so `verify` asks only that it has no fault.
    ForgetBaseline,
    /// Forgets a job that has not begun.
    Drop,
    /// An operator has asked for a reboot, which a job that is stuck is to make under its own slot.
    RebootInJob {
        reason: String,
    },
    CancelRebootInJob,
    Hold(Option<Hold>),
    Requests(Box<NodeRequests>),
    /// An operator has asked for a reboot, which is to be a job of its own.
    RequestReboot {
        reason: String,
    },
    CancelReboot,
    Quarantine(Box<QuarantineState>),
    /// An operator or the controller has asked for a self-test, which is to be a job of its own.
    RequestSelfTest(Box<Asked>),
    /// Ends the request for a self-test, and puts off a scheduled one.
    CallOffSelfTest {
        cause: String,
    },
    /// `agent selftest` has a result, outside any job.
    RecordSelfTest(Arc<Run>),

    // Only from a coordinator.
    /// Queues a Rollout from the cluster.
    Enqueue(Arc<Rollout>),
    /// Queues a job of the node's own. It needs no cluster, and is no answer to another job's failure.
    EnqueueRequested(Arc<Rollout>),
    Withdraw(Revision),
    /// Puts a job that has not begun back in the queue, so that others can pass it.
    Requeue,
    Grant(Grant),
    /// The coordinator knows that the grant is closed, so the journal no longer has to.
    ForgetGrant,
    /// The cluster's request to retry, by its number. It does nothing unless the job has failed.
    RetryRequest(u64, Option<Author>),
    /// The cluster's request to give up a failed job, by its number. The node is still verified.
    AbandonRequest(u64, Option<Author>),
    /// Sets the hold's timer again, after a boot.
    HoldTimer(Timer),
    /// Whether the node's drain in Slurm is ours.
    OwnSlurmDrain(DrainOwnership),
    /// Whether someone else has the node out of service in Slurm.
    NoteOthersDrain(bool),
    /// The cluster shows that this node claimed a grant, and the journal has no record of it.
    JournalLost {
        rollout: Arc<Rollout>,
        grant: u64,
        retry_request: Option<u64>,
    },
}

impl Transition {
    /// Whether this moves the job onto the node, so that it needs the coordinators' consent.
    pub fn starts_work(&self) -> bool {
        matches!(self, Self::Start | Self::TakeSlot(_))
    }

    /// Whether this starts a task of `job` other than `verify`, which only looks at the node.
    pub fn starts_step(&self, job: &Job) -> bool {
        *self == Self::Start && job.current().is_some_and(|task| task.work != Work::Verify)
    }

    /// The self-test whose result this records.
    pub fn self_test(&self) -> Option<&Run> {
        match self {
            Self::SelfTested(run) | Self::RecordSelfTest(run) => Some(run),
            _ => None,
        }
    }

    /// Whether this relies on finished work that a power cut could still undo.
    pub fn needs_flush(&self, journal: &Journal) -> bool {
        let work = journal.job.as_ref().and_then(Job::current).map(|task| &task.work);
        match self {
            Self::Start => work == Some(&Work::Reboot),
            // With no check, nothing could tell afterwards that the stage's files were lost.
            Self::Complete => {
                matches!(work, Some(Work::Script { has_check: false, .. } | Work::Verify))
            }
            Self::Finish | Self::Begin(_) => SlotState::of(journal).has_begun(),
            _ => false,
        }
    }

    pub fn apply(&self, local: &mut LocalState, boot: &BootId, now: Now) {
        let journal = &mut local.journal;
        match self {
            Self::Begin(job) => replan::begin(journal, Job::clone(job), now),
            Self::Skip { revision, drops_job } => {
                if *drops_job {
                    ending::abandon_job(journal, now.wall);
                }
                ending::complete_revision(local, *revision);
            }
            Self::Refuse(revision) => ending::end_revision(journal, *revision, Ending::Refused),
            Self::TakeSlot(hardware) => {
                let baseline = Baseline { since: now.wall, hardware: hardware.clone() };
                advance(journal, now, |job| job.baseline = Some(baseline));
                // A node that has left its cluster drops the old grant, and holds the slot alone.
                journal.grant.take_if(|grant| grant.state != GrantState::Claimed);
            }
            Self::Start => {
                let step = journal.next_step();
                advance(journal, now, |job| progress::start(job, step));
                let running = journal.job.as_ref().and_then(|job| job.running);
                journal.last_step = running.unwrap_or(journal.last_step);
            }
            Self::UndoStart => advance(journal, now, progress::undo_start),
            Self::Complete => advance(journal, now, progress::complete),
            Self::Found(discovery) => replan::record_discovery(local, discovery, now),
            Self::SelfTested(run) => {
                record_self_test(journal, run, true, boot, now);
                advance(journal, now, |job| progress::self_tested(job, &run.report));
            }
            Self::RecordSelfTest(run) => record_self_test(journal, run, false, boot, now),
            Self::RequestSelfTest(asked) => journal.self_tests.ask(asked),
            Self::CallOffSelfTest { .. } => call_off_self_test(journal, now),
            Self::Error { failure, failed } => {
                advance(journal, now, |job| progress::error(job, failure, *failed));
            }
            Self::RebootRequested => advance(journal, now, |job| job.running = None),
            Self::Rebooted => advance(journal, now, |job| progress::rebooted(job, boot)),
            Self::UnexpectedBoot => {
                advance(journal, now, |job| progress::unexpected_boot(job, boot));
            }
            Self::RecheckFailed { failed } => {
                advance(journal, now, |job| progress::recheck_failed(job, *failed));
            }
            Self::Finish => ending::finish_job(local, now.wall),
            Self::Halt(failure) => advance(journal, now, |job| job.halt = Some(failure.clone())),
            Self::Retry => advance(journal, now, progress::retry),
            Self::Abort => advance(journal, now, progress::abort),
            Self::ForgetBaseline => advance(journal, now, progress::forget_baseline),
            Self::Drop => ending::abandon_job(journal, now.wall),
            Self::RebootInJob { .. } => reboot_in_job(journal, boot, now),
            Self::CancelRebootInJob => advance(journal, now, progress::cancel_reboot),
            Self::Hold(hold) => set_hold(journal, hold.as_ref(), boot, now),
            Self::HoldTimer(timer) => journal.hold_timer = Some(timer.clone()),
            Self::OwnSlurmDrain(owned) => journal.set_drain_ownership(*owned),
            Self::NoteOthersDrain(is_drained) => journal.slurm_drained_by_other = *is_drained,
            Self::Requests(requests) => journal.set_requests(NodeRequests::clone(requests)),
            Self::RequestReboot { reason } => request_reboot(journal, reason, boot),
            Self::CancelReboot => journal.requests.reboot = None,
            Self::Quarantine(state) => journal.quarantine = QuarantineState::clone(state),
            Self::Requeue => requeue(journal),
            Self::Enqueue(rollout) => {
                let failed = journal.failed_job().map(|job| job.revision);
                let revision = queue::enqueue(local, Rollout::clone(rollout), true, failed);
                local.journal.coordinated.insert(revision);
            }
            Self::EnqueueRequested(rollout) => {
                queue::enqueue(local, Rollout::clone(rollout), true, None);
            }
            Self::Withdraw(revision) => ending::end_revision(journal, *revision, Ending::Replaced),
            Self::Grant(grant) => {
                journal.grant = Some(*grant);
                // Restarting the timers makes the baseline come from a probe after the drain.
                if !SlotState::of(journal).has_begun() {
                    advance(journal, now, |_| ());
                }
            }
            Self::ForgetGrant => journal.grant = None,
            Self::RetryRequest(number, _) => {
                journal.retry_request = Some(*number);
                if journal.failed_job().is_some() {
                    advance(journal, now, progress::retry);
                }
            }
            Self::AbandonRequest(number, _) => {
                journal.retry_request = Some(*number);
                replan::give_up_failed_job(local, now);
            }
            Self::JournalLost { rollout, grant, retry_request } => {
                journal.grant = Some(Grant::new(*grant, GrantState::Claimed));
                journal.retry_request = *retry_request;
                replan::fail_lost_job(local, rollout, boot, now);
            }
        }
        let journal = &mut local.journal;
        let open: Vec<_> = journal.open_revisions().collect();
        journal.coordinated.retain(|revision| open.contains(revision));
    }
}

/// Changes the job, if there is one, and restarts its timers.
fn advance(journal: &mut Journal, now: Now, change: impl FnOnce(&mut Job)) {
    if let Some(job) = &mut journal.job {
        job.moved = now;
        change(job);
    }
}

fn set_hold(journal: &mut Journal, hold: Option<&Hold>, boot: &BootId, now: Now) {
    journal.hold = hold.cloned();
    journal.hold_timer = hold.map(|hold| Timer::keep(None, hold.until, boot, now));
}

fn reboot_in_job(journal: &mut Journal, boot: &BootId, now: Now) {
    // The job takes over any request that was waiting behind it.
    if journal.requests.reboot.take().is_none() {
        journal.quarantine.note_reboot_command(boot);
    }
    advance(journal, now, progress::request_reboot);
}

fn request_reboot(journal: &mut Journal, reason: &str, boot: &BootId) {
    journal.requests.reboot = Some(RebootCommand { reason: reason.to_owned(), boot: boot.clone() });
    journal.quarantine.note_reboot_command(boot);
}

/// A failure and its quarantine are one write, so that no reader sees the node fail and stay in service.
fn record_self_test(journal: &mut Journal, run: &Run, is_of_job: bool, boot: &BootId, now: Now) {
    journal.self_tests.record(&run.report, is_of_job, now.wall);
    journal.quarantine.note_self_test(&run.report, boot, now.wall);
}

fn call_off_self_test(journal: &mut Journal, now: Now) {
    journal.self_tests.call_off(now.wall);
    if journal.job.as_ref().is_some_and(|job| job.kind().is_self_test() && job.running.is_none()) {
        advance(journal, now, progress::call_off_self_test);
    }
}

fn requeue(journal: &mut Journal) {
    let Some(job) = journal.job.take() else { return };
    // An edit that is already queued takes the job's place.
    if journal.queue.iter().any(|entry| entry.rollout == job.rollout) {
        return ending::end_revision(journal, job.revision, Ending::Replaced);
    }
    let entry = QueueEntry {
        may_interrupt: job.may_interrupt(),
        rollout: job.rollout,
        revision: job.revision,
        after_failure_of: None,
    };
    journal.queue.insert(0, entry);
}
