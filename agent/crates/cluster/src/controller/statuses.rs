//! Decides when the statuses of Rollouts and Budgets are written.

use std::collections::BTreeMap;
use std::time::Duration;

use nodekeeper_core::model::rollout_status::{Phase, Run, Status};
use nodekeeper_core::planner::Plan;
use nodekeeper_core::planner::explain::{budget_status, rollout_status, run};
use tokio::time::Instant;

use super::write::{Request, Target};
use crate::cache::Objects;
use crate::kind::Kind;

/// How long a change in the counts waits for others, so that they go out as one write.
const DEBOUNCE: Duration = Duration::from_secs(3);
const WATCH_ONLY: &str = "the controller only watches, so no Rollout is run";

#[derive(Default)]
pub struct Statuses {
    /// Since when each stored status has been out of date.
    stale_since: BTreeMap<Target, Instant>,
    /// Each Rollout's run as of the last plan, by its UID. A run may begin and end between two writes.
    runs: BTreeMap<String, Run>,
}

impl Statuses {
    /// The status writes to send now. A status that is out of date is written after [`DEBOUNCE`], or
    /// at once if someone is likely to be waiting for it.
    pub fn due(&mut self, objects: &Objects, plan: &Plan, watch_only: bool) -> Vec<Request> {
        let fleet = &objects.fleet;
        let before = std::mem::take(&mut self.stale_since);
        let mut earlier_runs = std::mem::take(&mut self.runs);
        let mut is_due = |target: &Target, is_urgent: bool| {
            let since = before.get(target).copied().unwrap_or_else(Instant::now);
            let is_due = is_urgent || since.elapsed() >= DEBOUNCE;
            if !is_due {
                self.stale_since.insert(target.clone(), since);
            }
            is_due
        };
        let mut due = Vec::new();
        for (name, rollout) in &objects.rollouts {
            let stored = &rollout.stored;
            let uid = objects.version(Kind::Rollout, name).and_then(|read| read.uid.clone());
            let uid = uid.unwrap_or_default();
            let mut run = earlier_runs.remove(&uid).unwrap_or_else(|| stored.status.run.clone());
            let mut is_run_stale = false;
            let status = match (&rollout.validated, plan.progress.get(name.as_str())) {
                _ if watch_only => {
                    rollout_status::of_stopped("WatchOnly", WATCH_ONLY, stored, fleet.now)
                }
                (Ok(validated), Some(nodes)) => {
                    let status = rollout_status::of(fleet, validated, nodes, stored);
                    run = run::next(fleet, validated, &status, &run);
                    is_run_stale = run::needs_write(fleet, name, &run, &stored.status);
                    status
                }
                (Err(invalid), _) => {
                    rollout_status::of_stopped("InvalidSpec", &invalid.cause, stored, fleet.now)
                }
                (Ok(_), None) => continue,
            };
            // `kubectl wait` may be waiting for this phase. While other writes are pending, though,
            // the status is about to change again.
            let is_urgent = resting_phase(&status) != resting_phase(&stored.status)
                && plan.orders.writes.is_empty();
            let target = Target { kind: Kind::Rollout, name: name.clone() };
            if (is_run_stale || status != stored.status) && is_due(&target, is_urgent) {
                due.push(Request::status(target, &Status { run: run.clone(), ..status }, objects));
            }
            self.runs.insert(uid, run);
        }
        for usage in &plan.usage {
            let name = &usage.budget.name;
            let Some(stored) = objects.budgets.get(name) else { continue };
            let status = budget_status::of(usage, stored, fleet.now);
            let is_urgent = stored.generation != stored.status.observed_generation;
            let target = Target { kind: Kind::Budget, name: name.clone() };
            if status != stored.status && is_due(&target, is_urgent) {
                due.push(Request::status(target, &status, objects));
            }
        }
        due
    }
}

/// The phase, if it is one in which a Rollout starts no more nodes.
fn resting_phase(status: &Status) -> Option<Phase> {
    Some(status.phase)
        .filter(|phase| matches!(phase, Phase::Complete | Phase::Paused | Phase::Halted))
}
