//! Decides a job's next move, from the journal and from what the engine has just observed.

use std::sync::Arc;
use std::time::Duration;

use super::journal::{
    Failure, FailureReason, Job, LocalState, Progress, QueueEntry, StepId, Task, Work,
};
use super::observation::Observation;
use super::self_tests::ABORTED;
use super::settings::MaintenanceSettings;
use super::transition::Transition;
use super::wait::WaitReason;
use super::{failure, plan, progress, quarantine, slot_state};
use crate::health::inventory::Inventory;
use crate::model::package::Stage;
use crate::model::rollout::Verify;
use crate::model::time::{BootId, Now, Uptime};

/// One kill may be a shutdown and two may be bad luck. Three mean that the step is the cause.
const KILLS_TO_FAIL: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);

/// What the engine saw just now.
#[derive(Debug, Clone)]
pub struct Observed<'a> {
    pub now: Now,
    pub boot: &'a BootId,
    pub shutting_down: bool,
    /// What has become of the job's running step, if it has one.
    pub step: Option<Observation>,
    /// When the latest full probe pass started, and what it found.
    pub hardware: Option<(Uptime, &'a Inventory)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Move {
    /// Write this to the journal, and only then act on it.
    Record(Transition),
    /// End this step, because its job was aborted.
    Stop(StepId),
    Wait(WaitReason),
    /// There is no job, and nothing is queued.
    Idle,
}

/// Picks the next move. The rules are in order of precedence: first account for what has happened
/// (a boot, the end of a step), then see whether the job may go on, and last start its next task.
///
/// This knows nothing of grants. The engine asks its coordinators before it records a move.
pub fn next(local: &LocalState, settings: &MaintenanceSettings, seen: &Observed) -> Move {
    let Some(job) = &local.journal.job else {
        return match quarantine::first_startable(local) {
            None if local.journal.queue.is_empty() => Move::Idle,
            None => quarantine::wait_reason(&local.journal).map_or(Move::Idle, Move::Wait),
            Some(_) if seen.shutting_down => Move::Wait(WaitReason::Shutdown),
            Some(_) if !settings.enabled => Move::Wait(WaitReason::MaintenanceDisabled),
            Some(entry) => Move::Record(begin(local, entry, seen)),
        };
    };
    let has_rebooted = *seen.boot != job.boot;
    let Some(task) = job.current() else {
        let last = if has_rebooted { Transition::UnexpectedBoot } else { Transition::Finish };
        return Move::Record(last);
    };

    // Only a new boot id proves a reboot. The reboot kills its own command, so how that command
    // ended does not matter.
    if has_rebooted && task.asked_for_reboot() {
        return Move::Record(Transition::Rebooted);
    }
    if let Some(next_move) = follow_step(job, task, settings, seen) {
        return next_move;
    }
    if has_rebooted {
        return Move::Record(Transition::UnexpectedBoot);
    }

    if seen.shutting_down && task.asked_for_reboot() {
        return wait_for_reboot(job, settings);
    }
    if seen.shutting_down {
        return Move::Wait(WaitReason::Shutdown);
    }
    if job.kind().is_self_test() && job.is_aborted() {
        return Move::Record(Transition::CallOffSelfTest { cause: ABORTED.into() });
    }
    // A job that took over now would not know that the next boot was asked for.
    let is_reboot_due = task.asked_for_reboot()
        && job.failure().is_none()
        && !is_reboot_overdue(job, settings, seen);
    if settings.enabled
        && !is_reboot_due
        && let Some(entry) = successor(local, job)
    {
        return Move::Record(begin(local, entry, seen));
    }
    if job.needs_retry() && job.requested_reboot().is_none() {
        return Move::Wait(WaitReason::JobFailed);
    }
    if !settings.enabled && !is_coming_back(job, task) {
        return Move::Wait(WaitReason::MaintenanceDisabled);
    }

    if !job.has_begun() && task.stage != Stage::Prepare {
        return take_slot(job, seen);
    }
    match task.work {
        Work::Fetch
        | Work::Needed
        | Work::Script { .. }
        | Work::Restart { .. }
        | Work::SelfTest => start_step(job, task, seen),
        // The engine records the end of this task only once it has read the secrets.
        Work::Secrets if task.progress == Progress::InProgress => {
            Move::Record(Transition::Complete)
        }
        Work::Secrets => Move::Record(Transition::Start),
        Work::Reboot => reboot(job, task, settings, seen),
        Work::Verify => verify(job, task, settings, seen),
    }
}

/// The queued Rollout that may replace this job.
///
/// While the job waits for a slot, an edit of its own Rollout replaces it. After a failure, so does
/// whatever was applied since. A Rollout that was already queued at the failure must share a package
/// with the job, and cannot overrule an abort or an `ifKilled: hold`.
pub(super) fn successor<'a>(local: &'a LocalState, job: &Job) -> Option<&'a QueueEntry> {
    if job.requested_reboot().is_some() && !slot_state::awaits_new_slot(&local.journal) {
        return None;
    }
    local.journal.queue.iter().find(|entry| {
        if job.failure().is_none() {
            let awaits_slot = !job.has_begun() || slot_state::awaits_new_slot(&local.journal);
            return awaits_slot && entry.rollout == job.rollout;
        }
        entry.after_failure_of == Some(job.revision)
            || (overlaps(local, entry, job) && !job.awaits_decision())
    })
}

fn overlaps(local: &LocalState, entry: &QueueEntry, job: &Job) -> bool {
    local.documents.get(&entry.revision).is_some_and(|rollout| job.overlaps(rollout))
}

/// Plans the job for a queued Rollout, or finds that it needs none or may not run.
pub(super) fn begin(local: &LocalState, entry: &QueueEntry, seen: &Observed) -> Transition {
    let revision = entry.revision;
    let Some(rollout) = local.documents.get(&revision) else { return Transition::Refuse(revision) };
    let mut job = plan::job(local, rollout, revision, seen.boot, seen.now);
    job.forbids_interrupt =
        !entry.may_interrupt && job.tasks.iter().any(|task| task.work == Work::Fetch);

    let replaces_job = local.journal.job.as_ref().is_some_and(|old| overlaps(local, entry, old));
    // A job that inherits a slot must verify the node, even if it has no package to change.
    let must_verify = replaces_job && job.has_begun();
    if job.targets.is_empty() && !must_verify {
        Transition::Skip { revision, drops_job: replaces_job }
    } else if job.will_interrupt() && !entry.may_interrupt {
        Transition::Refuse(revision)
    } else {
        // An operator's request for a reboot passes to the job that takes over.
        if local.journal.job.as_ref().and_then(Job::requested_reboot).is_some() {
            progress::request_reboot(&mut job);
        }
        Transition::Begin(Box::new(job))
    }
}

/// Waits for the running step, or records how it ended. `None` if the job has no running step.
fn follow_step(
    job: &Job,
    task: &Task,
    settings: &MaintenanceSettings,
    seen: &Observed,
) -> Option<Move> {
    let step = job.running?;
    let killed =
        |detail| after_failure(job, task, Failure::new(FailureReason::Killed, detail), seen);
    let transition = match seen.step.as_ref()? {
        Observation::Running if job.halt.is_some() && !task.is_requested_reboot() => {
            return Some(Move::Stop(step));
        }
        Observation::Running if task.work == Work::Reboot => {
            return Some(wait_for_reboot(job, settings));
        }
        Observation::Running => return Some(Move::Wait(WaitReason::step(task))),
        // After a boot, a step that left no trace may have run and lost its files.
        Observation::NeverStarted if *seen.boot == job.boot => Transition::UndoStart,
        Observation::NeverStarted | Observation::Vanished | Observation::Succeeded
            if task.work == Work::Reboot =>
        {
            Transition::RebootRequested
        }
        Observation::NeverStarted | Observation::Vanished => killed("the step left no result"),
        Observation::Succeeded
            if matches!(task.work, Work::Fetch | Work::Needed | Work::SelfTest) =>
        {
            killed("the step left no answer")
        }
        Observation::Succeeded => Transition::Complete,
        Observation::Found(discovery) => Transition::Found(discovery.clone()),
        Observation::SelfTested(run) => Transition::SelfTested(Arc::clone(run)),
        Observation::Failed(failure) => after_failure(job, task, failure.clone(), seen),
    };
    Some(Move::Record(transition))
}

/// Decides whether a step's failure is tried again, or fails the job.
fn after_failure(job: &Job, task: &Task, mut failure: Failure, seen: &Observed) -> Transition {
    if task.work == Work::Reboot {
        // The host may be going down all the same, so only the wait for the reboot can fail.
        if failure.reason == FailureReason::Exit {
            failure = failure::of_step(job, task, failure);
        }
        return Transition::Error { failure, failed: false };
    }
    if seen.shutting_down && failure.reason == FailureReason::Exit {
        failure =
            Failure::new(FailureReason::Killed, format!("{} during a shutdown", failure.detail));
    }
    let must_not_rerun = task.holds_if_killed();
    let failed = match failure.reason {
        FailureReason::Killed => {
            task.kills.saturating_add(1) >= KILLS_TO_FAIL || (must_not_rerun && !task.recheck)
        }
        _ if task.recheck => return Transition::RecheckFailed { failed: must_not_rerun },
        FailureReason::Timeout if must_not_rerun => true,
        _ => task.tries >= task.attempts,
    };
    Transition::Error { failure: failure::of_step(job, task, failure), failed }
}

/// Whether the task only brings the node back from what was already done. Such tasks run even with
/// maintenance disabled, so that the node can give its slot back.
fn is_coming_back(job: &Job, task: &Task) -> bool {
    let is_after_change =
        task.recheck || matches!(task.stage, Stage::PostInterrupt | Stage::Verify);
    task.asked_for_reboot() || (is_after_change && job.has_begun())
}

/// The job begins by recording the hardware, which `verify` will expect to find again.
fn take_slot(job: &Job, seen: &Observed) -> Move {
    match fresh_hardware(job, seen) {
        None => Move::Wait(WaitReason::Probe),
        Some(hardware) if hardware.is_settling() && job.verify == Verify::Hardware => {
            Move::Wait(WaitReason::LinksSettling)
        }
        Some(hardware) => Move::Record(Transition::TakeSlot(hardware.clone())),
    }
}

fn start_step(job: &Job, task: &Task, seen: &Observed) -> Move {
    let backoff = match task.tries.checked_sub(1) {
        Some(retries) => FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(retries)),
        // Whatever killed the step may be about to stop the host too.
        None if task.kills > 0 => FIRST_BACKOFF,
        None => Duration::ZERO,
    };
    let until = job.moved + backoff.min(LONGEST_BACKOFF);
    if matches!(task.progress, Progress::Erroring { .. }) && seen.now.uptime < until.uptime {
        let (attempt, attempts) = (task.tries.saturating_add(1), task.attempts);
        return Move::Wait(WaitReason::Backoff { attempt, attempts, until });
    }
    Move::Record(Transition::Start)
}

/// Asks for the reboot, and again after each `rebootRetryAfter` in which the boot id is the same.
fn reboot(job: &Job, task: &Task, settings: &MaintenanceSettings, seen: &Observed) -> Move {
    if task.tries > 0 && !is_reboot_overdue(job, settings, seen) {
        wait_for_reboot(job, settings)
    } else if task.tries >= task.attempts {
        let failure = match &task.progress {
            Progress::Erroring { failure, .. } => failure.clone(),
            _ => Failure::new(FailureReason::Timeout, "the host was asked to reboot, and did not"),
        };
        Move::Record(Transition::Error { failure, failed: true })
    } else if settings.enabled {
        Move::Record(Transition::Start)
    } else {
        Move::Wait(WaitReason::MaintenanceDisabled)
    }
}

fn is_reboot_overdue(job: &Job, settings: &MaintenanceSettings, seen: &Observed) -> bool {
    seen.now.uptime.since(job.moved.uptime) >= settings.reboot_retry_after.get()
}

fn wait_for_reboot(job: &Job, settings: &MaintenanceSettings) -> Move {
    let until = job.moved + settings.reboot_retry_after.get();
    Move::Wait(WaitReason::Reboot { until: Some(until.wall) })
}

/// Finishes the job, which gives the slot back, once the hardware is no worse than the baseline.
fn verify(job: &Job, task: &Task, settings: &MaintenanceSettings, seen: &Observed) -> Move {
    // Our drain in Slurm is lifted between the two: after `verify`, and before the slot is given back.
    let is_last = job.tasks.iter().filter(|task| task.progress != Progress::Complete).count() == 1;
    let verified =
        if is_last && !job.owns_slurm_drain { Transition::Finish } else { Transition::Complete };
    let (Some(baseline), Verify::Hardware) = (&job.baseline, job.verify) else {
        return Move::Record(verified);
    };
    if task.progress == Progress::Pending {
        return Move::Record(Transition::Start);
    }
    let Some(hardware) = fresh_hardware(job, seen) else { return Move::Wait(WaitReason::Probe) };
    // A job's own self-test decides what an earlier failure means, and what its own does.
    let hardware = match job.self_test() {
        Some(_) => &hardware.clone().without_failed_self_tests(),
        None => hardware,
    };
    let losses =
        hardware.losses_since(&baseline.hardware, &job.repaired_faults, job.drains()).join("; ");
    let deadline = job.moved + settings.verify_timeout.get();
    if losses.is_empty() {
        Move::Record(verified)
    } else if task.failure().is_some() {
        Move::Wait(WaitReason::HardwareLost { losses })
    } else if seen.now.uptime >= deadline.uptime {
        Move::Record(Transition::Error {
            failure: Failure::new(FailureReason::Hardware, losses),
            failed: true,
        })
    } else {
        Move::Wait(WaitReason::Hardware { losses, until: deadline.wall })
    }
}

/// A pass that began before the last transition says nothing about the node after it.
fn fresh_hardware<'a>(job: &Job, seen: &Observed<'a>) -> Option<&'a Inventory> {
    let (started, hardware) = seen.hardware?;
    (started >= job.moved.uptime).then_some(hardware)
}
