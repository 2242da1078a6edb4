//! The controller's half of a quarantine: which nodes have one, and the cap on those that
//! quarantine themselves.
//!
//! Such a node is first listed in the ledger, and only then cordoned. So nodes that fail at the same
//! moment cannot exceed the cap, however stale the controller's view is.

use super::fleet::{Fleet, Node, State};
use super::readiness::Cap;
use crate::model::ledger::SelfQuarantined;
use crate::model::node_state;
use crate::model::quarantine::{Decisions, Quarantine, Source};

/// The latest decisions in any of the node's objects.
pub fn decisions(fleet: &Fleet, name: &str) -> Decisions {
    decisions_in(fleet.nodes.get(name), fleet.states.get(name))
}

/// Either object may have been deleted.
pub fn decisions_in(node: Option<&Node>, state: Option<&State>) -> Decisions {
    let node_uid = node.map_or("", |node| &node.uid);
    let on_state = state.map(|state| {
        node_state::quarantine_decisions(&state.spec, state.status.as_ref(), node_uid)
    });
    let on_node = node.and_then(|node| node.cordon.quarantine());
    on_state.unwrap_or_default().merged(&on_node.unwrap_or_default().decisions)
}

pub fn in_force(fleet: &Fleet, name: &str, node: &Node) -> Option<Quarantine> {
    let state = fleet.states.get(name);
    let is_refused = state.is_some_and(|state| state.spec.quarantine_refused);
    decisions_in(Some(node), state).in_force(is_refused)
}

/// Whether an operator has taken the node out of service, so that its failure holds nothing up.
pub fn is_by_operator(fleet: &Fleet, name: &str) -> bool {
    decisions(fleet, name).has(Source::Operator)
}

/// Whether the node is quarantined on its own word alone.
pub fn is_automatic(decisions: &Decisions) -> bool {
    decisions.has(Source::Automatic) && !decisions.has(Source::Operator)
}

/// The Nodes that the next ledger lets be cordoned for their own quarantine. This looks at every
/// node. Hosts with no Node fall under the cap in `fault_drains` instead.
pub(super) fn admit<'a>(fleet: &'a Fleet, cap: &mut Cap<'a>) -> SelfQuarantined {
    let asking = fleet.nodes.iter().filter(|(name, node)| {
        !node.is_bare_metal && is_automatic(&decisions_in(Some(node), fleet.states.get(*name)))
    });
    let (admitted, waiting): (Vec<_>, Vec<_>) =
        asking.partition(|(name, node)| is_admitted(fleet, name, node));
    let mut next = SelfQuarantined::default();
    for (name, _) in admitted {
        cap.count(name);
        next.nodes.insert(name.clone());
    }
    for (name, _) in waiting {
        if cap.try_count(name) {
            next.nodes.insert(name.clone());
        } else {
            next.is_full = true;
        }
    }
    next
}

/// The Node's own annotation counts too, so that a ledger which is lost releases nothing.
pub(super) fn is_admitted(fleet: &Fleet, name: &str, node: &Node) -> bool {
    let is_annotated = node.cordon.quarantine().is_some_and(|noted| noted.decisions.has_any());
    is_annotated || fleet.ledger.self_quarantined.nodes.contains(name)
}
