//! Decides when the statuses of Rollouts and Budgets are written.

use std::collections::BTreeMap;
use std::time::Duration;

use nodekeeper_core::model::rollout_status::{Phase, Status};
use nodekeeper_core::planner::Plan;
use nodekeeper_core::planner::explain::{budget_status, rollout_status};
use tokio::time::Instant;

use super::write::{Request, Target};
use crate::cache::{Kind, Objects};

/// How long a change in the counts waits for others, so that they go out as one write.
const DEBOUNCE: Duration = Duration::from_secs(3);
const WATCH_ONLY: &str = "the controller only watches, so no Rollout is run";

/// Since when each stored status has been out of date.
#[derive(Default)]
pub struct Statuses(BTreeMap<Target, Instant>);

impl Statuses {
    /// The status writes to send now. A status that is out of date is written after [`DEBOUNCE`], or
    /// at once if someone is likely to be waiting for it.
    pub fn due(&mut self, objects: &Objects, plan: &Plan, watch_only: bool) -> Vec<Request> {
        let fleet = &objects.fleet;
        let before = std::mem::take(&mut self.0);
        let mut is_due = |target: &Target, is_urgent: bool| {
            let since = before.get(target).copied().unwrap_or_else(Instant::now);
            let is_due = is_urgent || since.elapsed() >= DEBOUNCE;
            if !is_due {
                self.0.insert(target.clone(), since);
            }
            is_due
        };
        let mut due = Vec::new();
        for (name, rollout) in &objects.rollouts {
            let stored = &rollout.stored;
            let status = match (&rollout.validated, plan.progress.get(name.as_str())) {
                _ if watch_only => {
                    rollout_status::of_stopped("WatchOnly", WATCH_ONLY, stored, fleet.now)
                }
                (Ok(validated), Some(nodes)) => rollout_status::of(fleet, validated, nodes, stored),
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
            if status != stored.status && is_due(&target, is_urgent) {
                due.push(Request::status(target, &status, objects));
            }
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
