//! The one test of whether there is room for a node. The grants, the queue and the dry run share it,
//! so that they cannot disagree.

use super::batches;
use super::order::Candidate;
use crate::model::ledger::Batch;
use crate::planner::fleet::Node;
use crate::planner::protocol::limits::{Limits, Reached};
use crate::planner::reason::Reason;
use crate::planner::validated::ValidRollout;

/// Why there is no room. Most refusals are never shown, so making one allocates nothing.
#[derive(Clone, Copy)]
pub enum Refusal<'l, 'a> {
    Limit(Reached<'l, 'a>),
    Batch(&'l Batch),
}

impl Refusal<'_, '_> {
    pub fn reason(self) -> Reason {
        match self {
            Self::Limit(reached) => reached.reason(),
            Self::Batch(batch) => match batch.soak_ends {
                Some(until) => Reason::Soak { batch: batch.number, until },
                None => Reason::BatchNotEnded { batch: batch.number, nodes: batch.members.len() },
            },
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
) -> Result<(), Refusal<'l, 'a>> {
    if let Some(reached) = limits.reached(rollout, name, node) {
        return Err(Refusal::Limit(reached));
    }
    let compartment = rollout.compartment_of(&node.labels);
    match batches.iter().find(|batch| rollout.owns_batch(compartment, batch)) {
        Some(batch) if !batch.has_room(limits.max_batch(rollout, compartment)) => {
            Err(Refusal::Batch(batch))
        }
        _ => Ok(()),
    }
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
    batches::add_member(batches, rollout, name, node, status);
    true
}
