//! What the parts of the schedule share, worked out once for each plan.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::stops::{Start, Stops};
use super::{batches, displacement};
use crate::model::ledger::Batch;
use crate::model::node_state::Status;
use crate::planner::counts::FleetCounts;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::protocol::context::Context;
use crate::planner::reason::{CanaryWait, Reason};
use crate::planner::validated::ValidRollout;
use crate::planner::{canaries, eligibility, recording};

pub struct Scheduler<'a, 'c> {
    pub context: Context<'a, 'c>,
    /// The Rollouts with the highest priority first, and then the oldest.
    pub by_priority: Vec<&'a ValidRollout>,
    /// The ledger's batches, with every edit and fault that has come since it was written.
    pub batches: Vec<Batch>,
    pub stops: Stops<'a, 'c>,
    /// For each Rollout that awaits a promotion.
    canary_waits: BTreeMap<&'a str, CanaryWait>,
}

impl<'a, 'c> Scheduler<'a, 'c> {
    pub fn new(fleet: &'a Fleet, counts: &'c FleetCounts) -> Self {
        let mut context = Context::new(fleet, counts);
        let batches = batches::current(fleet);
        let stops = Stops::new(&context, &batches);
        context.displace(|context, holder| displacement::of(context, &stops, &batches, holder));
        let mut by_priority: Vec<_> = fleet.rollouts.iter().collect();
        by_priority.sort_by_key(|rollout| Reverse(rollout.spec.priority));
        let canary_waits = fleet.rollouts.iter().filter_map(|rollout| {
            let batch = canaries::batch(&batches, rollout)?;
            let has_candidate = counts.with_canary_candidate.contains(rollout.name());
            Some((rollout.name(), canaries::wait(fleet, rollout, batch, has_candidate)))
        });
        let canary_waits = canary_waits.collect();
        Self { context, by_priority, batches, stops, canary_waits }
    }

    /// How far the Rollout's canaries have come, unless it needs no promotion.
    pub fn canary_wait(&self, rollout: &ValidRollout) -> Option<&CanaryWait> {
        self.canary_waits.get(rollout.name())
    }

    /// Whether the node may go only as a canary.
    pub fn must_be_canary(&self, rollout: &ValidRollout, name: &str, node: &Node) -> bool {
        batches::of_canaries(self.context.fleet, &self.batches, rollout, name, node).is_some()
    }

    /// Whether the node must wait for a promotion, because it is no canary and cannot become one.
    pub fn is_behind_canaries(&self, rollout: &ValidRollout, name: &str, node: &Node) -> bool {
        let fleet = self.context.fleet;
        batches::of_canaries(fleet, &self.batches, rollout, name, node)
            .is_some_and(|batch| !canaries::admits(fleet, rollout, batch, name, node))
    }

    /// The reason of a node that [is behind the canaries](Self::is_behind_canaries).
    pub fn canary_reason(&self, rollout: &ValidRollout, name: &str, node: &Node) -> Option<Reason> {
        let wait =
            self.canary_wait(rollout).filter(|_| self.is_behind_canaries(rollout, name, node))?;
        Some(Reason::Canaries { rollout: rollout.name().to_owned(), wait: wait.clone() })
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
            && !rollout.calls_off_job(status)
            && !self.is_behind_canaries(rollout, name, node)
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
        if start == Start::NewJob
            && let Some(reason) = self.canary_reason(rollout, name, node)
        {
            return Some(reason);
        }
        // This lasts for one write, so it has no reason of its own.
        if recording::is_awaited(fleet, rollout) {
            return Some(Reason::Queued);
        }
        if let Some(displaced) = fleet.states.get(name).and_then(|state| state.backoff(fleet.now)) {
            let cause = displaced.reason.clone();
            return Some(Reason::Displaced { cause, until: displaced.not_before });
        }
        let until = fleet.ledger.frozen_until.filter(|until| fleet.now < *until)?;
        Some(Reason::Uninstall { until })
    }
}
