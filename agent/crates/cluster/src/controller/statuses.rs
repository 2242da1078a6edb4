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
const SETTLE: Duration = Duration::from_secs(3);
const WATCH_ONLY: &str = "the controller only watches, so no Rollout is run";

/// Since when each stored status has been out of date.
#[derive(Default)]
pub struct Statuses(BTreeMap<Target, Instant>);

impl Statuses {
    pub fn due(&mut self, objects: &Objects, plan: &Plan, watch_only: bool) -> Vec<Request> {
        let fleet = &objects.fleet;
        let before = std::mem::take(&mut self.0);
        let mut is_due = |target: Target, is_urgent: bool| {
            let since = before.get(&target).copied().unwrap_or_else(Instant::now);
            let is_due = is_urgent || since.elapsed() >= SETTLE;
            self.0.extend((!is_due).then_some((target, since)));
            is_due
        };
        let mut due = Vec::new();
        for (name, rollout) in &objects.rollouts {
            let stored = &rollout.reported;
            let status = match (&rollout.policy, plan.progress.get(name.as_str())) {
                _ if watch_only => {
                    rollout_status::of_stopped("WatchOnly", WATCH_ONLY, stored, fleet.now)
                }
                (Ok(policy), Some(nodes)) => rollout_status::of(fleet, policy, nodes, stored),
                (Err(cause), _) => {
                    rollout_status::of_stopped("InvalidSpec", cause, stored, fleet.now)
                }
                (Ok(_), None) => continue,
            };
            // Someone may be waiting for this, unless another write is about to change it.
            let is_urgent =
                at_rest(&status) != at_rest(&stored.status) && plan.orders.writes.is_empty();
            if status != stored.status && is_due((Kind::Rollout, name.clone()), is_urgent) {
                due.push(Request::status(Kind::Rollout, name, &status, objects));
            }
        }
        for usage in &plan.usage {
            let name = &usage.budget.name;
            let Some(stored) = objects.budgets.get(name) else { continue };
            let status = budget_status::of(usage, stored, fleet.now);
            let is_urgent = stored.generation != stored.status.observed_generation;
            if status != stored.status && is_due((Kind::Budget, name.clone()), is_urgent) {
                due.push(Request::status(Kind::Budget, name, &status, objects));
            }
        }
        due
    }
}

fn at_rest(status: &Status) -> Option<Phase> {
    Some(status.phase).filter(|it| matches!(it, Phase::Complete | Phase::Paused | Phase::Halted))
}
