//! Whether nodekeeper may leave a cluster, and what it removes when it does.

use std::time::Duration;

use crate::model::ledger::Slot;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::quarantine;
use crate::planner::taints::NOT_READY_TAINT;
use crate::planner::writes::Write;

/// No slot is granted for this long after the check, so that it still holds when the agents stop.
/// The freeze ends by itself, in case the uninstall is given up.
pub const FREEZE: Duration = Duration::from_mins(10);

/// The nodes whose job has begun, or may begin at any moment.
pub fn busy_nodes(fleet: &Fleet) -> Vec<&str> {
    let has_ended = |slot: &Slot| {
        fleet.report(&slot.node, &slot.node_uid).is_some_and(|(state, status)| {
            state.spec.closed >= slot.number || (status.claim >= slot.number && !status.under_way)
        })
    };
    let holding = fleet.ledger.slots.iter().filter(|slot| !slot.leaving && !has_ended(slot));
    // The ledger may have been lost, and the controller stopped before it could rebuild it.
    let unlisted = fleet
        .nodes
        .iter()
        .filter(|(name, node)| is_unverified(fleet, name, node) && !is_listed(fleet, name, node));
    let mut busy: Vec<_> = holding
        .map(|slot| slot.node.as_str())
        .chain(unlisted.map(|(name, _)| name.as_str()))
        .collect();
    // Only a controller turns a node on again, and the node may have been set aside meanwhile.
    for cycle in &fleet.ledger.power_cycles.recent {
        if !cycle.has_ended() && fleet.now < cycle.until && !busy.contains(&cycle.node.as_str()) {
            busy.push(&cycle.node);
        }
    }
    busy
}

/// The nodes that keep our cordon after the uninstall.
pub fn left_cordoned(fleet: &Fleet) -> Vec<String> {
    let left = fleet.nodes.iter().filter(|(name, node)| {
        must_stay_out(fleet, name, node)
            && node.cordon.unschedulable
            && node.cordon != node.cordon.released().without_quarantine()
    });
    left.map(|(name, _)| name.clone()).collect()
}

/// The next round of what is left to undo, with at most one write for each object. It is empty once
/// the cluster is clean.
pub fn writes(fleet: &Fleet) -> Vec<Write> {
    let on_nodes: Vec<_> =
        fleet.nodes.iter().filter_map(|(name, node)| node_write(fleet, name, node)).collect();
    // The ledger and the NodeStates go last, since they tell which cordons may be lifted.
    if !on_nodes.is_empty() {
        return on_nodes;
    }
    let is_kept =
        |name: &str| fleet.nodes.get(name).is_some_and(|node| must_stay_out(fleet, name, node));
    // The ledger is emptied and not deleted, so that its numbers go on rising after a new install.
    let mut ledger = fleet.ledger.clone();
    ledger.slots.retain(|slot| is_kept(&slot.node));
    ledger.set_aside.retain(|slot| is_kept(&slot.node));
    if ledger != fleet.ledger {
        return vec![Write::Ledger(ledger.into())];
    }
    // An operator made the NodeState of a bare-metal host and gave it labels, so it stays.
    let is_bare_metal = |name: &str| fleet.nodes.get(name).is_some_and(|node| node.is_bare_metal);
    let stale = fleet.states.keys().filter(|name| !is_kept(name) && !is_bare_metal(name));
    stale.map(|name| Write::Forget { node: name.clone() }).collect()
}

fn node_write(fleet: &Fleet, name: &str, node: &Node) -> Option<Write> {
    let cordon = if is_unverified(fleet, name, node) {
        node.cordon.set_aside()
    } else if must_stay_out(fleet, name, node) {
        node.cordon.released()
    } else {
        node.cordon.released().without_quarantine()
    };
    let mut taints = node.taints.clone();
    taints.retain(|taint| taint.key != NOT_READY_TAINT);
    if cordon != node.cordon {
        Some(Write::Cordon { node: name.to_owned(), cordon })
    } else if taints != node.taints {
        Some(Write::Taints { node: name.to_owned(), taints })
    } else if node.hardware.is_some() {
        Some(Write::NoCondition { node: name.to_owned() })
    } else {
        None
    }
}

fn must_stay_out(fleet: &Fleet, name: &str, node: &Node) -> bool {
    is_unverified(fleet, name, node) || quarantine::in_force(fleet, name, node).is_some()
}

/// Whether the node stopped in the middle of a job. Nothing shows that it is fit for work then, so
/// it keeps its cordon.
fn is_unverified(fleet: &Fleet, name: &str, node: &Node) -> bool {
    match fleet.report(name, &node.uid) {
        Some((_, status)) => status.under_way,
        None => is_listed(fleet, name, node),
    }
}

fn is_listed(fleet: &Fleet, name: &str, node: &Node) -> bool {
    fleet.ledger.all().any(|slot| slot.is_for(name, &node.uid))
}
