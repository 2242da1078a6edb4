//! Whether nodekeeper may leave a cluster, and what it takes with it. Pure.

use std::time::Duration;

use super::Write;
use super::fleet::{Fleet, Node};
use super::readiness::NOT_READY_TAINT;
use crate::model::ledger::Slot;

/// No slot is granted for this long after the check, so that it still holds when the agents stop.
/// It runs out by itself, in case the uninstall is given up.
pub const FREEZE: Duration = Duration::from_mins(10);

/// The nodes whose job has begun, or may begin at any moment.
pub fn busy_nodes(fleet: &Fleet) -> Vec<&str> {
    let is_over = |slot: &Slot| {
        fleet.report(&slot.node, &slot.node_uid).is_some_and(|(state, status)| {
            state.spec.closed >= slot.number || (status.claim >= slot.number && !status.under_way)
        })
    };
    let holding = fleet.ledger.slots.iter().filter(|slot| !slot.leaving && !is_over(slot));
    // The ledger may have been lost, and the controller stopped before it could mend that.
    let unlisted = fleet.nodes.iter().filter(|(name, node)| {
        is_unverified(fleet, name, node) && !fleet.ledger.all().any(|it| it.is_for(name, &node.uid))
    });
    holding.map(|slot| slot.node.as_str()).chain(unlisted.map(|(name, _)| name.as_str())).collect()
}

/// Such a node was set aside. Nothing shows that it is fit for work, so it keeps its cordon.
pub fn is_unverified(fleet: &Fleet, name: &str, node: &Node) -> bool {
    match fleet.report(name, &node.uid) {
        Some((_, status)) => status.under_way,
        None => fleet.ledger.all().any(|slot| slot.is_for(name, &node.uid)),
    }
}

/// What is left to undo, at most one write for each object. Empty once the cluster is clean.
pub fn writes(fleet: &Fleet) -> Vec<Write> {
    let on_node = |(name, node): (&String, &Node)| {
        let is_kept = is_unverified(fleet, name, node);
        let marks = if is_kept { node.marks.set_aside() } else { node.marks.released() };
        let taints: Vec<_> =
            node.taints.iter().filter(|it| it.key != NOT_READY_TAINT).cloned().collect();
        let name = name.clone();
        if marks != node.marks {
            Some(Write::Marks { node: name, marks })
        } else if taints != node.taints {
            Some(Write::Taints { node: name, taints })
        } else {
            node.hardware.map(|_| Write::NoCondition { node: name })
        }
    };
    let is_kept =
        |name: &str| fleet.nodes.get(name).is_some_and(|it| is_unverified(fleet, name, it));
    let mut writes: Vec<_> = fleet.nodes.iter().filter_map(on_node).collect();
    // The records go last, since they tell which cordons may go. The ledger's numbers must go on
    // rising after a new install, so it stays.
    let mut ledger = fleet.ledger.clone();
    ledger.slots.retain(|slot| is_kept(&slot.node));
    ledger.set_aside.retain(|slot| is_kept(&slot.node));
    if writes.is_empty() && ledger != fleet.ledger {
        writes.push(Write::Ledger(ledger));
    } else if writes.is_empty() {
        // The NodeState of a bare host is an administrator's, with the labels that they gave it.
        let stale = fleet.states.keys().filter(|name| {
            !is_kept(name) && !fleet.nodes.get(*name).is_some_and(|it| it.is_bare_metal)
        });
        writes.extend(stale.map(|name| Write::Forget { node: name.clone() }));
    }
    writes
}
