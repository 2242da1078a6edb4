//! The changes that an operator makes: holds, setting a node aside, and retries.
//!
//! An edit of the ledger returns its next value, which the caller writes by compare-and-swap.

use crate::model::hold::Hold;
use crate::model::ledger::{EVERY_NODE, Ledger};
use crate::model::node_state::JobState;
use crate::planner::eligibility::IGNORE_LABEL;
use crate::planner::fleet::Fleet;

/// Keeps the ledger well inside what etcd stores.
const MAX_HOLDS: usize = 500;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("there is no node `{0}`")]
    NoSuchNode(String),
    #[error("`agent fleet hold` has put no hold on {0}; see `agent fleet holds`")]
    NoHold(String),
    #[error("at most {MAX_HOLDS} nodes can be held one by one; use --all")]
    TooManyHolds,
    #[error("{0} holds no slot")]
    NoSlot(String),
    #[error("{0} has not begun its job; to have it passed over, label it {IGNORE_LABEL}=true")]
    NotClaimed(String),
}

#[derive(Clone, Copy)]
pub enum HoldTarget<'a> {
    /// Every node, also those that join later.
    Fleet,
    Nodes(&'a [String]),
}

impl<'a> HoldTarget<'a> {
    /// The keys in the ledger's `holds`.
    fn keys(self) -> Vec<&'a str> {
        match self {
            Self::Fleet => vec![EVERY_NODE],
            Self::Nodes(names) => names.iter().map(String::as_str).collect(),
        }
    }
}

pub fn hold(fleet: &Fleet, target: HoldTarget, hold: &Hold) -> Result<Ledger, EditError> {
    if let HoldTarget::Nodes(names) = target
        && let Some(unknown) = names.iter().find(|name| !fleet.nodes.contains_key(*name))
    {
        return Err(EditError::NoSuchNode(unknown.clone()));
    }
    let mut ledger = fleet.ledger.clone();
    for key in target.keys() {
        ledger.holds.insert(key.to_owned(), hold.clone());
    }
    if ledger.holds.len() > MAX_HOLDS {
        return Err(EditError::TooManyHolds);
    }
    Ok(ledger)
}

pub fn release_hold(fleet: &Fleet, target: HoldTarget) -> Result<Ledger, EditError> {
    let mut ledger = fleet.ledger.clone();
    for key in target.keys() {
        if ledger.holds.remove(key).is_none() {
            return Err(EditError::NoHold(key.to_owned()));
        }
    }
    Ok(ledger)
}

/// What [`set_aside`] did to the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetAside {
    /// The node's slot is to be closed and set aside by the controller.
    Leaving,
    /// The Node was deleted, and the ledger no longer lists its slot.
    Forgotten,
}

pub fn set_aside(fleet: &Fleet, node: &str) -> Result<(Ledger, SetAside), EditError> {
    let mut ledger = fleet.ledger.clone();
    // A deleted Node can never be verified, so this is the only way for its record to end.
    for slots in [&mut ledger.slots, &mut ledger.set_aside] {
        slots.retain(|slot| slot.node != node || fleet.node_of(slot).is_some());
    }
    if ledger != fleet.ledger {
        return Ok((ledger, SetAside::Forgotten));
    }
    let Some(slot) = ledger.slots.iter_mut().find(|slot| slot.node == node) else {
        return Err(EditError::NoSlot(node.to_owned()));
    };
    if fleet.report(node, &slot.node_uid).is_some_and(|(_, status)| status.claim < slot.number) {
        return Err(EditError::NotClaimed(node.to_owned()));
    }
    slot.leaving = true;
    Ok((ledger, SetAside::Leaving))
}

/// A new value for `spec.retry` on one NodeState.
pub struct Retry<'a> {
    pub node: &'a str,
    pub number: u64,
}

/// The retry of the failed job on the node `name`, or else of each one of the Rollout `name`.
pub fn retries<'a>(fleet: &'a Fleet, name: &str) -> Vec<Retry<'a>> {
    let is_node = fleet.states.contains_key(name);
    // The number is the time, so that it still rises after a NodeState has been made again.
    let now = fleet.now.0.as_second().unsigned_abs();
    let mut retries = Vec::new();
    for (node, state) in &fleet.states {
        let failed = state.status.as_ref().and_then(|status| status.job_in(JobState::Failed));
        if failed.is_some_and(|job| if is_node { node == name } else { job.rollout == name }) {
            let next = state.spec.retry.map_or(0, |last| last.saturating_add(1));
            retries.push(Retry { node, number: now.max(next) });
        }
    }
    retries
}
