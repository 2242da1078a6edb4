//! When a Rollout's run began and ended, and what it has cost.
//!
//! A run lasts until one set of packages is complete and has soaked. So a change that fails, and
//! the edits and the rollback that follow it, are one run. The next edit of the packages that gives
//! some node work starts another.

use std::time::Duration;

use super::rollout_status::{self, SELECTS_NODES};
use crate::model::rollout_status::{Accounting, EndedRun, Phase, Run, Status};
use crate::planner::fleet::Fleet;
use crate::planner::gpu_time;
use crate::planner::validated::ValidRollout;

/// How far `gpuHours` may lag behind the slots that are held, while nothing else in a status changes.
const MAX_LAG: Duration = Duration::from_mins(5);

/// The run that follows from `earlier`, now that the Rollout has `status`.
pub fn next(fleet: &Fleet, rollout: &ValidRollout, status: &Status, earlier: &Run) -> Run {
    let in_ledger = fleet.ledger.gpu_time.seconds.get(rollout.name()).copied().unwrap_or(0);
    let mut run = earlier.clone();
    // A sum that is there at first sight is that of a deleted Rollout of the same name.
    let first = || Accounting { ledger_seconds: in_ledger, ..Accounting::default() };
    let mut accounting = run.accounting.take().unwrap_or_else(first);
    // The sum falls when the ledger is lost, and the run keeps what it has counted.
    let added = in_ledger.saturating_sub(accounting.ledger_seconds);
    accounting.gpu_seconds = accounting.gpu_seconds.saturating_add(added);
    accounting.ledger_seconds = in_ledger;

    if status.phase == Phase::Complete {
        if run.started_at.is_some() {
            run.finished_at.get_or_insert(fleet.now);
        }
        if status.counts.done > 0 && !rollout_status::is_soaking(fleet, rollout) {
            accounting.completed = rollout.id().map(String::from);
        }
    } else {
        if accounting.completed.take_if(|id| Some(id.as_str()) != rollout.id()).is_some() {
            let gpu_hours = hours(std::mem::take(&mut accounting.gpu_seconds));
            let finished_at = run.finished_at;
            let started_at = run.started_at.take();
            run.previous_run =
                started_at.map(|started_at| EndedRun { started_at, finished_at, gpu_hours });
        }
        run.started_at.get_or_insert(fleet.now);
        run.finished_at = None;
    }
    let open = gpu_time::open_slots(fleet, rollout.name());
    run.gpu_hours = Some(hours(accounting.gpu_seconds.saturating_add(open.gpu_seconds)));
    Run { accounting: Some(accounting), ..run }
}

/// Whether `run` alone is a reason to write the Rollout's status, which is now `stored`.
pub fn needs_write(fleet: &Fleet, rollout: &str, run: &Run, stored: &Status) -> bool {
    let (Some(gpu_hours), Some(stored_hours)) = (run.gpu_hours, stored.run.gpu_hours) else {
        // This condition is only ever written together with a run, so older CRDs have dropped that.
        let is_dropped = stored.conditions.iter().any(|condition| condition.kind == SELECTS_NODES);
        return *run != stored.run && !is_dropped;
    };
    let gpus_out = gpu_time::open_slots(fleet, rollout).gpus;
    let allowed_lag = hours(gpus_out.saturating_mul(MAX_LAG.as_secs()));
    (gpu_hours - stored_hours).abs() > allowed_lag
        || stored.run != Run { gpu_hours: stored.run.gpu_hours, ..run.clone() }
}

/// Rounded to four places, which is short to read and still shows one second.
#[expect(clippy::cast_precision_loss, reason = "a float holds 285 million years of seconds")]
fn hours(seconds: u64) -> f64 {
    (seconds as f64 / 3600.0 * 1e4).round() / 1e4
}
