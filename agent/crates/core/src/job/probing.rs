//! What the hardware probes should do while a job runs.
//!
//! A probe opens the GPU driver, and a step cannot unload or reset a driver that is open.

use std::time::Duration;

use super::journal::Job;
use super::wait::WaitReason;
use crate::model::package::Stage;
use crate::model::time::Uptime;

/// The least time from one probe to the next while `verify` waits for hardware.
const VERIFY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Probing {
    /// Leave the GPU driver alone.
    Paused,
    /// Probe at the configured interval.
    AsUsual,
    /// Make a full pass that starts no earlier than this.
    PassAfter(Uptime),
}

/// Between a job's first change and `verify`, the driver's files may not match the loaded module, and
/// a probe would blame the hardware for that. A job that has failed may stay so for days, and is probed.
fn is_half_done(job: &Job) -> bool {
    job.failure().is_none()
        && job.targets.iter().any(|target| target.touched)
        && job.current().is_some_and(|task| task.stage != Stage::Verify)
}

/// `last_pass` is when the latest full pass began.
pub fn decide(
    job: Option<&Job>,
    waiting: Option<&WaitReason>,
    last_pass: Uptime,
    now: Uptime,
) -> Probing {
    let Some(job) = job else { return Probing::AsUsual };
    if job.needs_idle_driver() && (job.running.is_some() || is_half_done(job)) {
        return Probing::Paused;
    }
    match waiting {
        Some(WaitReason::Probe) => Probing::PassAfter(job.moved.uptime),
        Some(WaitReason::Hardware { .. }) if now.since(last_pass) > VERIFY_INTERVAL => {
            Probing::PassAfter(last_pass + VERIFY_INTERVAL)
        }
        _ => Probing::AsUsual,
    }
}
