//! Where a node stands among those that wait for a slot.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::dry_run::simulation;
use crate::planner::counts::FleetCounts;
use crate::planner::fleet::Fleet;
use crate::planner::protocol::context::Context;
use crate::planner::schedule::requests;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct QueuePlace {
    /// The node that goes next has the place 1.
    pub place: usize,
    /// How many nodes wait for the same Rollout, or for the same kind of job of their own.
    pub length: usize,
}

/// The queue of each Rollout that has been asked about. Working one out takes a dry run.
#[derive(Default)]
pub struct Queues(BTreeMap<String, Vec<String>>);

impl Queues {
    /// The order is that of `agent fleet plan`. `None` unless the node only waits for its turn.
    pub fn place(&mut self, fleet: &Fleet, rollout: &str, node: &str) -> Option<QueuePlace> {
        let queue = self.0.entry(rollout.to_owned()).or_insert_with(|| queue(fleet, rollout));
        let ahead = queue.iter().position(|name| name == node)?;
        Some(QueuePlace { place: ahead + 1, length: queue.len() })
    }
}

fn queue(fleet: &Fleet, rollout: &str) -> Vec<String> {
    let names = if let Some(rollout) = fleet.rollout(rollout) {
        simulation::run(fleet, rollout, &BTreeSet::new()).batches.concat()
    } else {
        let counts = FleetCounts::of(fleet);
        let waiting = requests::waiting(&Context::new(fleet, &counts)).into_iter();
        waiting.filter(|request| request.rollout == rollout).map(|request| request.name).collect()
    };
    names.into_iter().map(str::to_owned).collect()
}
