//! Puts back in the ledger what it has lost, from the Nodes and NodeStates that still know of it.

use super::context::Context;
use crate::model::job_kind::JobKind;
use crate::model::ledger::{Ledger, MAX_GRANT, Slot, UNKNOWN_ROLLOUT};
use crate::model::node_state::Job;
use crate::planner::fleet::{Fleet, Node, State};

/// The ledger with the slots that it has lost, if it has lost any.
///
/// A number that the ledger has not reached means that it was deleted or restored from a backup, or
/// that our copy is old. In the last case the compare-and-swap fails, as it should.
pub fn rebuild(context: &Context) -> Option<Ledger> {
    let fleet = context.fleet;
    let last_known = fleet.ledger.last_grant;
    let highest = context.counts.highest_number(fleet);
    if highest <= last_known {
        return None;
    }
    let mut ledger = Ledger { last_grant: highest, ..fleet.ledger.clone() };
    for (name, node) in &fleet.nodes {
        // An earlier loss may have let two nodes have one number. The second is then `Unlisted`.
        if let Some((number, rollout)) = open_slot(fleet, name, node)
            && number > last_known
            && !ledger.slots.iter().any(|slot| slot.number == number)
        {
            for slots in [&mut ledger.slots, &mut ledger.set_aside] {
                slots.retain(|older| !older.is_for(name, &node.uid));
            }
            ledger.slots.push(new_slot(fleet, number, &rollout, name, node));
        }
    }
    Some(ledger)
}

/// The number and the Rollout of the latest slot that the node's own objects show, unless it is closed.
/// Any one of them is enough: the others may have been deleted, or restored to an earlier time.
fn open_slot(fleet: &Fleet, name: &str, node: &Node) -> Option<(u64, String)> {
    let spec = fleet.states.get(name).map(|state| &state.spec);
    let annotated = node
        .cordon
        .slot()
        .map(|slot| (slot.grant, slot.rollout.unwrap_or_else(|| UNKNOWN_ROLLOUT.to_owned())));
    let delivered = spec
        .filter(|spec| spec.node_uid == node.uid)
        .and_then(|spec| spec.open_grant().map(|grant| (grant.number, grant.rollout.clone())));
    let claimed = fleet.report(name, &node.uid).and_then(|(_, status)| {
        // A Node that names this grant has the last word: with only our cordon, it was set aside.
        let job = status.job_under_way().filter(|_| node.cordon.grant() != Some(status.claim))?;
        Some((status.claim, job.rollout.clone()))
    });
    let closed = spec.map_or(0, |spec| spec.closed);
    let shown = [annotated, delivered, claimed].into_iter().flatten();
    shown.filter(|(number, _)| closed < *number && *number <= MAX_GRANT).max_by_key(|slot| slot.0)
}

/// A node that is in the middle of a job, and that the ledger does not list. It counts as failed, and
/// is cordoned and set aside once its claim has been closed.
pub struct Unlisted<'a> {
    pub name: &'a str,
    node: &'a Node,
    state: &'a State,
    pub job: &'a Job,
    pub claim: u64,
}

impl<'a> Unlisted<'a> {
    pub fn all(context: &Context<'a, '_>) -> impl Iterator<Item = Self> {
        context.counts.maybe_active.iter().filter_map(|name| Self::named(context, name))
    }

    pub fn named(context: &Context<'a, '_>, name: &str) -> Option<Self> {
        let fleet = context.fleet;
        let (name, node) = fleet.nodes.get_key_value(name)?;
        let (state, status) = fleet.report(name, &node.uid)?;
        let (job, claim) = (status.job_under_way()?, status.claim);
        let is_listed = context.holder(name, node).is_some()
            || context.is_set_aside(name, node)
            || (fleet.ledger.all())
                .any(|slot| slot.node == *name && fleet.registered_again(slot).is_some());
        let is_known_number = (1..=fleet.ledger.last_grant).contains(&claim);
        (is_known_number && !is_listed).then_some(Self { name, node, state, job, claim })
    }

    /// Our copy of the NodeState may be from before a job that has ended. Closing the claim is a
    /// compare-and-swap, so nothing is done to the node on the word of such a copy.
    fn is_closed(&self) -> bool {
        self.state.spec.closed >= self.claim
    }

    pub fn needs_cordon(&self) -> bool {
        self.is_closed()
            && self.job.drains
            && !self.node.is_bare_metal
            && !self.node.cordon.unschedulable
    }

    /// The entry for the ledger. It waits for the cordon, since a node that is set aside is never
    /// cordoned again: an operator may have lifted the cordon on purpose.
    pub fn set_aside(&self, fleet: &Fleet) -> Option<Slot> {
        (self.is_closed() && !self.needs_cordon())
            .then(|| new_slot(fleet, self.claim, &self.job.rollout, self.name, self.node))
    }
}

/// A slot with no record of what the node was like before.
pub fn new_slot(fleet: &Fleet, number: u64, rollout: &str, name: &str, node: &Node) -> Slot {
    let limited = fleet.label_keys().into_iter().filter_map(|key| node.labels.get_key_value(key));
    let state = fleet.states.get(name);
    let job = state.and_then(|state| state.status.as_ref()?.job.as_ref());
    Slot {
        number,
        rollout: rollout.to_owned(),
        node: name.to_owned(),
        node_uid: node.uid.clone(),
        state_uid: state.map(|state| state.uid.clone()).unwrap_or_default(),
        labels: limited.map(|(key, value)| (key.clone(), value.clone())).collect(),
        since: fleet.now,
        drains: JobKind::of(rollout).is_requested_by_node() || job.is_some_and(|job| job.drains),
        leaving: false,
        before: None,
    }
}
