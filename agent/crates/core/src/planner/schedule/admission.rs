//! The one test of whether there is room for a node. The grants, the queue and the dry run share it,
//! so that they cannot disagree.

use super::batches;
use super::order::Candidate;
use crate::model::ledger::Batch;
use crate::planner::canaries;
use crate::planner::fleet::Node;
use crate::planner::protocol::limits::{Limits, Reached};
use crate::planner::reason::{CanaryWait, Reason};
use crate::planner::validated::ValidRollout;

/// Why there is no room. Most of these are never shown, so making one allocates nothing.
#[derive(Clone, Copy)]
pub enum NoRoom<'l, 'a> {
    Limit(Reached<'l, 'a>),
    Batch(&'l Batch),
    /// The node cannot be one of these canaries.
    Canaries(&'l Batch),
}

impl NoRoom<'_, '_> {
    pub fn reason(self) -> Reason {
        match self {
            Self::Limit(reached) => reached.reason(),
            Self::Batch(batch) => match batch.soak_ends {
                Some(until) => Reason::Soak { batch: batch.number, until },
                None => Reason::BatchNotEnded { batch: batch.number, nodes: batch.members.len() },
            },
            Self::Canaries(batch) => {
                Reason::Canaries { rollout: batch.rollout.clone(), wait: CanaryWait::NotStarted }
            }
        }
    }
}

/// Admits a node if every limit has room, and so has its batch among `batches`, if it has one.
pub fn check<'l, 'a>(
    limits: &'l Limits<'a>,
    batches: &'l [Batch],
    rollout: &ValidRollout,
    name: &str,
    node: &'a Node,
) -> Result<(), NoRoom<'l, 'a>> {
    if let Some(reached) = limits.reached(rollout, name, node) {
        return Err(NoRoom::Limit(reached));
    }
    let index = batches::position(limits.fleet, batches, rollout, name, node);
    let Some(batch) = index.and_then(|index| batches.get(index)) else { return Ok(()) };
    if canaries::is_batch_of(rollout, batch) {
        let is_admitted = canaries::admits(limits.fleet, rollout, batch, name, node);
        return if is_admitted { Ok(()) } else { Err(NoRoom::Canaries(batch)) };
    }
    let max_size = limits.max_batch(rollout, rollout.compartment_of(&node.labels));
    if batch.has_room(max_size) { Ok(()) } else { Err(NoRoom::Batch(batch)) }
}

/// For looking ahead: if [`check`] admits the candidate, counts it as if it had a slot.
pub fn try_admit<'a>(
    limits: &mut Limits<'a>,
    batches: &mut [Batch],
    candidate: &Candidate<'a>,
) -> bool {
    let &Candidate { rollout, name, node, status, .. } = candidate;
    if limits.is_exhausted(rollout) || check(limits, batches, rollout, name, node).is_err() {
        return false;
    }
    limits.count_new(rollout.name(), name, node);
    batches::add_member(limits.fleet, batches, rollout, name, node, status);
    true
}
