//! Decides the next move. Reads no clock, file or socket.

use std::time::Duration;

use super::journal::{Fault, Job, LocalState, Progress, QueueEntry, Reason, StepId, Task, Work};
use super::observation::Observation;
use super::plan;
use super::settings::MaintenanceSettings;
use super::transition::Transition;
use super::waiting::Waiting;
use crate::health::inventory::Inventory;
use crate::model::package::{IfKilled, Stage};
use crate::model::rollout::Verify;
use crate::model::time::{BootId, Now, Uptime};

/// One kill is a shutdown and two are bad luck. Three mean that the step is the cause.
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
    /// The latest full probe pass, and when it started.
    pub hardware: Option<(Uptime, &'a Inventory)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Move {
    /// Write this to the journal, and only then act on it.
    Record(Transition),
    Stop(StepId),
    Wait(Waiting),
    Idle,
}

/// The rules are in order of precedence.
pub fn next(local: &LocalState, settings: &MaintenanceSettings, seen: &Observed) -> Move {
    let Some(job) = &local.journal.job else {
        return match local.journal.queue.first() {
            None => Move::Idle,
            Some(_) if seen.shutting_down => Move::Wait(Waiting::Shutdown),
            Some(_) if !settings.enabled => Move::Wait(Waiting::Enabled),
            Some(request) => Move::Record(begin(local, request, seen)),
        };
    };
    let Some(task) = job.current() else { return Move::Record(Transition::Finish) };
    let rebooted = *seen.boot != job.boot;

    // Only a new boot id proves a reboot, and then nothing else about the reboot matters.
    if rebooted && task.asked_for_reboot() {
        return Move::Record(Transition::Rebooted);
    }
    if let Some(decision) = follow_step(job, task, seen, rebooted) {
        return decision;
    }
    if rebooted {
        return Move::Record(Transition::BootedUnasked);
    }
    if seen.shutting_down {
        return Move::Wait(if task.asked_for_reboot() {
            Waiting::Reboot
        } else {
            Waiting::Shutdown
        });
    }
    if let Some(request) = successor(local, job).filter(|_| settings.enabled) {
        return Move::Record(begin(local, request, seen));
    }
    // A failed `verify` is not among these: it completes by itself if the hardware returns.
    if job.failure().is_some_and(|fault| fault.reason != Reason::Hardware) {
        return Move::Wait(Waiting::Person);
    }
    // Disabled, a node still finishes coming back: it must be able to return its slot.
    let returning = task.recheck || matches!(task.stage, Stage::PostInterrupt | Stage::Verify);
    if !(settings.enabled || task.asked_for_reboot() || (returning && job.slot.is_some())) {
        return Move::Wait(Waiting::Enabled);
    }
    if job.slot.is_none() && task.stage != Stage::Prepare {
        return match fresh_hardware(job, seen) {
            None => Move::Wait(Waiting::Probe),
            Some(baseline) if baseline.is_settling() && job.verify == Verify::Hardware => {
                Move::Wait(Waiting::Settling)
            }
            Some(baseline) => Move::Record(Transition::Claim(baseline.clone())),
        };
    }
    match task.work {
        Work::Fetch | Work::Needed | Work::Script { .. } | Work::Restart { .. } => {
            start(job, task, seen)
        }
        Work::Reboot => reboot(job, task, settings, seen),
        Work::Verify => verify(job, task, settings, seen),
    }
}

/// The queued request that may take this job's place: an edit before the claim, or what was asked
/// for after a failure. What was already waiting when it failed must at least be about the same
/// packages, and cannot stand in for a person's decision.
pub fn successor<'a>(local: &'a LocalState, job: &Job) -> Option<&'a QueueEntry> {
    local.journal.queue.iter().find(|request| match job.failure() {
        Some(_) => {
            request.after_failure_of == Some(job.revision)
                || (is_related(local, request, job) && !job.awaits_decision())
        }
        None => job.slot.is_none() && request.rollout == job.rollout,
    })
}

fn is_related(local: &LocalState, request: &QueueEntry, job: &Job) -> bool {
    local.documents.get(&request.revision).is_some_and(|rollout| job.concerns(rollout))
}

pub fn begin(local: &LocalState, request: &QueueEntry, seen: &Observed) -> Transition {
    let revision = request.revision;
    let Some(rollout) = local.documents.get(&revision) else { return Transition::Refuse(revision) };
    let mut job = plan::job(local, rollout, revision, seen.boot, seen.now);
    job.forbids_interrupt =
        !request.may_interrupt && job.tasks.iter().any(|it| it.work == Work::Fetch);
    let answers_job = local.journal.job.as_ref().is_some_and(|it| is_related(local, request, it));
    if job.targets.is_empty() && !(answers_job && job.slot.is_some()) {
        Transition::Skip { revision, drops_job: answers_job }
    } else if job.will_interrupt() && !request.may_interrupt {
        Transition::Refuse(revision)
    } else {
        Transition::Begin(Box::new(job))
    }
}

/// `None` when there is no step to follow.
fn follow_step(job: &Job, task: &Task, seen: &Observed, rebooted: bool) -> Option<Move> {
    let step = job.running?;
    Some(match seen.step.as_ref()? {
        Observation::Running if job.halt.is_some() => Move::Stop(step),
        Observation::Running if task.work == Work::Reboot => Move::Wait(Waiting::Reboot),
        Observation::Running => Move::Wait(Waiting::step(task)),
        // After a boot, a step that left no trace may only have lost it.
        Observation::NeverStarted if !rebooted => Move::Record(Transition::Unstart),
        Observation::NeverStarted | Observation::Vanished | Observation::Succeeded
            if task.work == Work::Reboot =>
        {
            Move::Record(Transition::RebootRequested)
        }
        Observation::NeverStarted | Observation::Vanished => {
            Move::Record(judge(task, Fault::new(Reason::Killed, "the step left no result"), seen))
        }
        Observation::Succeeded if matches!(task.work, Work::Fetch | Work::Needed) => {
            Move::Record(judge(task, Fault::new(Reason::Killed, "the step left no answer"), seen))
        }
        Observation::Succeeded => Move::Record(Transition::Complete),
        Observation::Found(discovery) => Move::Record(Transition::Found(discovery.clone())),
        Observation::Failed(fault) => Move::Record(judge(task, fault.clone(), seen)),
    })
}

fn judge(task: &Task, mut fault: Fault, seen: &Observed) -> Transition {
    if task.work == Work::Reboot {
        // The host may be going down all the same, so only the wait for it can fail.
        return Transition::Error { fault, failed: false };
    }
    if seen.shutting_down && fault.reason == Reason::Exit {
        fault = Fault::new(Reason::Killed, format!("{} during a shutdown", fault.detail));
    }
    let holds = matches!(task.work, Work::Script { if_killed: IfKilled::Hold, .. });
    let killed_out = task.kills.saturating_add(1) >= KILLS_TO_FAIL;
    let failed = match fault.reason {
        Reason::Killed => killed_out || (holds && !task.recheck),
        _ if task.recheck => return Transition::Redo { holds },
        Reason::Timeout if holds => true,
        _ => task.tries >= task.attempts,
    };
    Transition::Error { fault, failed }
}

fn start(job: &Job, task: &Task, seen: &Observed) -> Move {
    let pause = match task.tries.checked_sub(1) {
        Some(retries) => FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(retries)),
        // Whatever killed the step may be about to stop the host too.
        None if task.kills > 0 => FIRST_BACKOFF,
        None => Duration::ZERO,
    };
    let until = job.moved.uptime + pause.min(LONGEST_BACKOFF);
    if matches!(task.progress, Progress::Erroring { .. }) && seen.now.uptime < until {
        return Move::Wait(Waiting::backoff(task, until));
    }
    Move::Record(Transition::Start)
}

fn reboot(job: &Job, task: &Task, settings: &MaintenanceSettings, seen: &Observed) -> Move {
    let waited = seen.now.uptime.since(job.moved.uptime) >= settings.reboot_retry_after.get();
    if task.tries > 0 && !waited {
        Move::Wait(Waiting::Reboot)
    } else if task.tries >= task.attempts {
        let fault = match &task.progress {
            Progress::Erroring { fault, .. } => fault.clone(),
            _ => Fault::new(Reason::Timeout, "the host was asked to reboot, and did not"),
        };
        Move::Record(Transition::Error { fault, failed: true })
    } else if settings.enabled {
        Move::Record(Transition::Start)
    } else {
        Move::Wait(Waiting::Enabled)
    }
}

fn verify(job: &Job, task: &Task, settings: &MaintenanceSettings, seen: &Observed) -> Move {
    let Some(slot) = job.slot.as_ref().filter(|_| job.verify == Verify::Hardware) else {
        return Move::Record(Transition::Finish);
    };
    if task.progress == Progress::Pending {
        return Move::Record(Transition::Start);
    }
    let Some(hardware) = fresh_hardware(job, seen) else { return Move::Wait(Waiting::Probe) };
    let losses = hardware.losses_since(&slot.baseline, &job.repaired_faults).join("; ");
    let failed = task.failure().is_some();
    if losses.is_empty() {
        Move::Record(Transition::Finish)
    } else if !failed && seen.now.uptime.since(job.moved.uptime) >= settings.verify_timeout.get() {
        Move::Record(Transition::Error {
            fault: Fault::new(Reason::Hardware, losses),
            failed: true,
        })
    } else {
        Move::Wait(Waiting::Hardware { losses, failed })
    }
}

/// A pass that began before the last transition says nothing about the node after it.
fn fresh_hardware<'a>(job: &Job, seen: &Observed<'a>) -> Option<&'a Inventory> {
    seen.hardware.filter(|(started, _)| *started >= job.moved.uptime).map(|(_, hardware)| hardware)
}
