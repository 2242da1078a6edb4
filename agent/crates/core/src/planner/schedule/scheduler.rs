//! What the parts of the schedule share, worked out once for each plan.

use std::cmp::Reverse;

use super::stops::{Start, Stops};
use super::{batches, displacement};
use crate::model::ledger::Batch;
use crate::model::node_state::Status;
use crate::planner::counts::FleetCounts;
use crate::planner::eligibility;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::protocol::context::Context;
use crate::planner::reason::Reason;
use crate::planner::validated::ValidRollout;

pub struct Scheduler<'a, 'c> {
    pub context: Context<'a, 'c>,
    /// The Rollouts with the highest priority first, and then the oldest.
    pub by_priority: Vec<&'a ValidRollout>,
    /// The ledger's batches, with every edit and fault that has come since it was written.
    pub batches: Vec<Batch>,
    pub stops: Stops<'a, 'c>,
}

impl<'a, 'c> Scheduler<'a, 'c> {
    pub fn new(fleet: &'a Fleet, counts: &'c FleetCounts) -> Self {
        let mut context = Context::new(fleet, counts);
        let batches = batches::current(fleet);
        let stops = Stops::new(&context, &batches);
        context.displace(|context, holder| displacement::of(context, &stops, &batches, holder));
        let mut by_priority: Vec<_> = fleet.rollouts.iter().collect();
        by_priority.sort_by_key(|rollout| Reverse(rollout.spec.priority));
        Self { context, by_priority, batches, stops }
    }

    /// Whether the Rollout has work on the node, and only the order and the limits could delay it.
    pub fn is_runnable(
        &self,
        rollout: &ValidRollout,
        name: &str,
        node: &Node,
        status: &Status,
    ) -> bool {
        rollout.has_work_on(&node.labels, status)
            && self.stops.of(rollout, Start::NewJob).is_none()
            && eligibility::before_claim(self.context.fleet, rollout, name, node).is_none()
    }

    /// Why the node would get no slot now, however much room there were.
    pub fn blocked_reason(
        &self,
        rollout: &ValidRollout,
        name: &str,
        node: &Node,
        start: Start,
    ) -> Option<Reason> {
        let fleet = self.context.fleet;
        if let Some(reason) = eligibility::before_claim(fleet, rollout, name, node) {
            return Some(reason);
        }
        if let Some(stop) = self.stops.of(rollout, start) {
            return Some(stop.reason(rollout.name()));
        }
        if let Some(displaced) = fleet.states.get(name).and_then(|state| state.backoff(fleet.now)) {
            let cause = displaced.reason.clone();
            return Some(Reason::Displaced { cause, until: displaced.not_before });
        }
        let until = fleet.ledger.frozen_until.filter(|until| fleet.now < *until)?;
        Some(Reason::Uninstall { until })
    }
}
