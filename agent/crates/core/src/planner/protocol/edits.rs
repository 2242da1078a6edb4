//! The changes that an operator makes: holds, quarantines, setting a node aside or returning it,
//! retries and self-tests.
//!
//! An edit of the ledger returns its next value, which the caller writes by compare-and-swap.

use super::service;
use crate::model::author::Author;
use crate::model::finding::Verdict;
use crate::model::hold::Hold;
use crate::model::ledger::{EVERY_NODE, Ledger, NodeBefore, Slot};
use crate::model::node_state::JobState;
use crate::model::quarantine::{Decisions, Source};
use crate::model::self_test::SelfTestRequest;
use crate::planner::eligibility::IGNORE_LABEL;
use crate::planner::fleet::Fleet;
use crate::planner::gpu_time;
use crate::planner::quarantine;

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
    #[error("{0:.0} has passed by the API server's clock; check this machine's clock")]
    HoldHasPassed(jiff::Timestamp),
    #[error("{0} holds no slot")]
    NoSlot(String),
    #[error("{0} has not begun its job; to have it passed over, label it {IGNORE_LABEL}=true")]
    NotClaimed(String),
    #[error("{0} is not verified and waiting to return to service; see `agent fleet why {0}`")]
    NotReturning(String),
    #[error("{0} has no failed job")]
    NoFailedJob(String),
    #[error("the failed job is for {0}, which would only start it again; see `agent fleet why`")]
    StillWanted(String),
    #[error("{0} is not quarantined")]
    NotQuarantined(String),
    #[error("{node} last reported that it is not ready: {fault}. Fix that first, or pass --force")]
    NotReady { node: String, fault: String },
    #[error("{0} has no agent that reports; see `agent fleet why {0}`")]
    NoAgent(String),
    #[error("{0} only watches; run `agent selftest` on it")]
    WatchOnly(String),
    #[error("{0} has a failed job; run `agent fleet retry {0}`, or `agent selftest` on the node")]
    FailedJob(String),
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
    if hold.until <= fleet.now.0 {
        return Err(EditError::HoldHasPassed(hold.until));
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

/// The value for `spec.quarantine` that quarantines the node. Its agent need not be running.
pub fn quarantine(fleet: &Fleet, name: &str, author: Author) -> Result<Decisions, EditError> {
    Ok(decisions_of(fleet, name)?.quarantined(Source::Operator, author, fleet.now.0))
}

/// The value for `spec.quarantine` that releases the node.
pub fn release(
    fleet: &Fleet,
    name: &str,
    author: &Author,
    is_forced: bool,
) -> Result<Decisions, EditError> {
    let decisions = decisions_of(fleet, name)?;
    if !decisions.has_any() {
        return Err(EditError::NotQuarantined(name.to_owned()));
    }
    if let Some(health) = fleet.status_of(name).and_then(|status| status.health.as_ref())
        && health.verdict == Verdict::NotReady
        && !is_forced
    {
        let fault = health.findings.first().map(ToString::to_string).unwrap_or_default();
        return Err(EditError::NotReady { node: name.to_owned(), fault });
    }
    Ok(decisions.released(author, fleet.now.0))
}

fn decisions_of(fleet: &Fleet, name: &str) -> Result<Decisions, EditError> {
    if !fleet.nodes.contains_key(name) && !fleet.states.contains_key(name) {
        return Err(EditError::NoSuchNode(name.to_owned()));
    }
    Ok(quarantine::decisions(fleet, name))
}

/// The value for `spec.selfTest` that asks the node for a self-test.
pub fn self_test(fleet: &Fleet, name: &str, author: Author) -> Result<SelfTestRequest, EditError> {
    let node = fleet.nodes.get(name).ok_or_else(|| EditError::NoSuchNode(name.to_owned()))?;
    let report = fleet.report(name, &node.uid);
    let (state, status) = report
        .filter(|(state, status)| !fleet.has_missed_heartbeats(state, status))
        .ok_or_else(|| EditError::NoAgent(name.to_owned()))?;
    if status.watch_only {
        Err(EditError::WatchOnly(name.to_owned()))
    } else if status.job_in(JobState::Failed).is_some() {
        Err(EditError::FailedJob(name.to_owned()))
    } else {
        Ok(SelfTestRequest { number: state.next_self_test(fleet.now), author, new_node: false })
    }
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
    let is_deleted = |slot: &Slot| {
        slot.node == node && fleet.node_of(slot).or(fleet.registered_again(slot)).is_none()
    };
    // Until the agent reports as a new Node of the same name, that may be the half-done machine.
    let may_be_back = |slot: &Slot| {
        fleet.nodes.contains_key(node)
            && fleet.report(node, &slot.node_uid).is_some_and(|(_, status)| status.under_way)
    };
    ledger.slots.retain(|slot| !is_deleted(slot) || may_be_back(slot));
    ledger.set_aside.retain(|slot| !is_deleted(slot));
    if ledger != fleet.ledger {
        gpu_time::record(fleet, &mut ledger);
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

/// Takes a verified node as it is now, with whatever taints and GPUs it has, as back in service.
pub fn return_to_service(fleet: &Fleet, name: &str) -> Result<Ledger, EditError> {
    let node = fleet.nodes.get(name).ok_or_else(|| EditError::NoSuchNode(name.to_owned()))?;
    let mut ledger = fleet.ledger.clone();
    let (held, set_aside) = (ledger.slots.iter_mut(), ledger.set_aside.iter_mut());
    let verified = fleet.report(name, &node.uid).filter(|(_, status)| !status.under_way);
    let slot = verified.and_then(|(_, status)| {
        let claimed = held.filter(|slot| status.claim >= slot.number);
        claimed.chain(set_aside).find(|slot| slot.is_for(name, &node.uid))
    });
    let slot = slot.ok_or_else(|| EditError::NotReturning(name.to_owned()))?;
    slot.before = Some(NodeBefore { up: false, ..service::record(node) });
    Ok(ledger)
}

/// The value for `spec.abandon` that gives up the node's failed job, whose Rollout was deleted.
pub fn abandon(fleet: &Fleet, name: &str) -> Result<u64, EditError> {
    let state = fleet.states.get(name).ok_or_else(|| EditError::NoSuchNode(name.to_owned()))?;
    let failed = state.status.as_ref().and_then(|status| status.job_in(JobState::Failed));
    let rollout = &failed.ok_or_else(|| EditError::NoFailedJob(name.to_owned()))?.rollout;
    if !fleet.is_deleted(rollout) {
        return Err(EditError::StillWanted(rollout.clone()));
    }
    Ok(state.next_request(fleet.now))
}

/// A new value for `spec.retry` on one NodeState.
pub struct Retry<'a> {
    pub node: &'a str,
    pub number: u64,
}

/// The retry of the failed job on the node `name`, or else of each one of the Rollout `name`.
pub fn retries<'a>(fleet: &'a Fleet, name: &str) -> Vec<Retry<'a>> {
    let is_node = fleet.states.contains_key(name);
    let mut retries = Vec::new();
    for (node, state) in &fleet.states {
        let failed = state.status.as_ref().and_then(|status| status.job_in(JobState::Failed));
        if failed.is_some_and(|job| if is_node { node == name } else { job.rollout == name }) {
            retries.push(Retry { node, number: state.next_request(fleet.now) });
        }
    }
    retries
}
