//! Which nodes are quarantined, by the copies of the decisions in their Node and their NodeState.

use super::fleet::{Fleet, Node, State};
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

/// The Node's own annotation counts too, so that a ledger which is lost releases nothing. An
/// annotation from an earlier quarantine does not count, since the cap may refuse the current one.
pub(super) fn is_admitted(fleet: &Fleet, name: &str, node: &Node) -> bool {
    let is_annotated = node.cordon.quarantine().is_some_and(|noted| {
        noted.decisions.has_any() && noted.decisions.automatic == decisions(fleet, name).automatic
    });
    is_annotated || fleet.ledger.self_quarantined.nodes.contains(name)
}
