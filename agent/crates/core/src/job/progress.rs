//! What each transition does to the tasks of the job.

use super::journal::{Failure, FailureReason, Job, Progress, StepId, Task, Work};
use crate::health::inventory::Inventory;
use crate::model::job_kind::JobKind;
use crate::model::package::{DEFAULT_ATTEMPTS, Stage};
use crate::model::time::BootId;
use crate::selftest::result::{Outcome, Report};

/// One boot may be a power cut and two may be bad luck. Three mean that the work crashes the host.
const UNEXPECTED_BOOTS_TO_FAIL: u32 = 3;

pub fn start(job: &mut Job, step: StepId) {
    let Some(task) = job.current_mut() else { return };
    task.progress = Progress::InProgress;
    task.tries = task.tries.saturating_add(1);
    let (stage, packages) = (task.stage, task.packages.clone());
    if !task.work.is_step() {
        return;
    }
    job.running = Some(step);
    let changes_node = !matches!(stage, Stage::Prepare | Stage::Verify);
    for target in &mut job.targets {
        target.touched |= changes_node && packages.contains(&target.name);
    }
}

pub fn undo_start(job: &mut Job) {
    job.running = None;
    let Some(task) = job.current_mut() else { return };
    task.tries = task.tries.saturating_sub(1);
    // The host may still act on an earlier request to reboot, so that task stays in progress.
    if task.work != Work::Reboot || task.tries == 0 {
        task.progress = Progress::Pending;
    }
}

pub fn complete(job: &mut Job) {
    job.running = None;
    let Some(task) = job.current_mut() else { return };
    task.progress = Progress::Complete;
    task.recheck = false;
    if task.stage == Stage::Interrupt {
        let packages = task.packages.clone();
        for target in &mut job.targets {
            target.interrupted |= packages.contains(&target.name);
        }
    }
}

pub fn error(job: &mut Job, failure: &Failure, failed: bool) {
    job.running = None;
    let Some(task) = job.current_mut() else { return };
    // A kill is not the step's own failure, so it is counted apart and uses up no attempt.
    if failure.reason == FailureReason::Killed && task.work != Work::Reboot {
        task.tries = task.tries.saturating_sub(1);
        task.kills = task.kills.saturating_add(1);
    }
    task.progress = Progress::Erroring { failure: failure.clone(), failed };
}

/// A Rollout must halt on a self-test that has not passed. A job of the node's own ends after one that
/// has failed, since the quarantine then keeps the node out without holding a slot.
pub fn self_tested(job: &mut Job, report: &Report) {
    let fails_job = match report.result {
        Outcome::Passed => false,
        Outcome::Failed => job.kind() == JobKind::Rollout,
        Outcome::Unknown => !job.kind().is_self_test(),
    };
    if fails_job {
        error(job, &Failure::new(FailureReason::Exit, format!("the self-test {report}")), true);
    } else {
        complete(job);
    }
}

/// Leaves a job that is only a self-test with nothing to do but verify the node.
pub fn call_off_self_test(job: &mut Job) {
    if job.is_aborted() {
        job.halt = None;
    }
    job.tasks.retain(|task| task.work != Work::SelfTest || task.progress == Progress::Complete);
}

pub fn rebooted(job: &mut Job, boot: &BootId) {
    complete(job);
    job.boot = boot.clone();
}

/// The boot may have lost files that were not flushed, so each completed stage is checked again.
pub fn unexpected_boot(job: &mut Job, boot: &BootId) {
    job.boot = boot.clone();
    // Boots do not count against a job that has changed nothing, or against one that is stuck, whose
    // node an operator may well power-cycle.
    if job.has_begun() && !job.may_be_stuck() {
        job.unexpected_boots = job.unexpected_boots.saturating_add(1);
        if job.unexpected_boots >= UNEXPECTED_BOOTS_TO_FAIL {
            let detail = format!("the host booted {} times unasked", job.unexpected_boots);
            job.halt = Some(Failure::new(FailureReason::Killed, detail));
        }
    }
    // Any boot answers an operator's request for one.
    cancel_reboot(job);
    verify_again(job);
    for task in &mut job.tasks {
        let has_check = matches!(task.work, Work::Script { has_check: true, .. });
        if has_check && task.progress == Progress::Complete {
            task.progress = Progress::Pending;
            task.recheck = true;
            task.tries = 0;
            task.kills = 0;
        }
    }
}

/// A `verify` that has passed says nothing about the node after its next boot.
fn verify_again(job: &mut Job) {
    let done = job.tasks.iter_mut().take_while(|task| task.progress == Progress::Complete);
    if let Some(verify) = done.last().filter(|task| task.work == Work::Verify) {
        (verify.progress, verify.tries) = (Progress::Pending, 0);
    }
}

/// The stage runs again, and so do the package's later stages, which built on what was lost. A
/// completed reboot is not repeated, because everything before it was flushed.
pub fn recheck_failed(job: &mut Job, failed: bool) {
    job.running = None;
    let mut remaining = job.tasks.iter_mut().skip_while(|task| task.progress == Progress::Complete);
    let Some(task) = remaining.next() else { return };
    let failure =
        Failure::new(FailureReason::Killed, "the stage's check fails since an unexpected boot");
    task.progress = Progress::Erroring { failure, failed };
    task.recheck = false;
    task.tries = 0;
    if task.stage == Stage::Prepare {
        return;
    }
    for later in remaining {
        let has_run = later.recheck || later.progress == Progress::Complete;
        let shares_package = task.packages.iter().any(|name| later.packages.contains(name));
        // A `verify` that has failed is void too, since the node is about to be changed again.
        if later.work == Work::Verify || (has_run && shares_package && later.work != Work::Reboot) {
            later.progress = Progress::Pending;
            later.recheck = false;
            later.tries = 0;
        }
    }
}

/// Clears the failure, and gives each erroring task all of its attempts again.
pub fn retry(job: &mut Job) {
    job.halt = None;
    job.unexpected_boots = 0;
    for task in &mut job.tasks {
        if let Progress::Erroring { failed, .. } = &mut task.progress {
            *failed = false;
            task.tries = 0;
            task.kills = 0;
            if task.work == Work::Verify {
                task.progress = Progress::Pending;
            }
        }
    }
}

/// Puts a reboot ahead of all that the job has left to do. The job's failure stays.
pub fn request_reboot(job: &mut Job) {
    job.tasks.retain(|task| !task.is_requested_reboot() || task.progress == Progress::Complete);
    verify_again(job);
    let done = job.tasks.iter().take_while(|task| task.progress == Progress::Complete).count();
    job.tasks.insert(done, Task::new(Stage::Interrupt, Vec::new(), Work::Reboot, DEFAULT_ATTEMPTS));
}

/// A reboot whose command has been started cannot be taken back.
pub fn cancel_reboot(job: &mut Job) {
    job.tasks.retain(|task| !task.is_requested_reboot() || task.progress != Progress::Pending);
}

pub fn abort(job: &mut Job) {
    cancel_reboot(job);
    job.halt = Some(Failure::new(FailureReason::Aborted, "an operator aborted the job"));
}

pub fn forget_baseline(job: &mut Job) {
    job.repaired_faults.clear();
    job.tasks.retain(|task| task.work != Work::SelfTest || task.failure().is_none());
    if let Some(baseline) = &mut job.baseline {
        baseline.hardware = Inventory::default();
    }
    retry(job);
}
