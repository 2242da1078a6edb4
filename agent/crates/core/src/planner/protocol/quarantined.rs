//! What the Node and the NodeState of a quarantined node should carry.

use super::context::Context;
use super::holders::Holder;
use crate::model::node_state::Spec;
use crate::model::quarantine::{Decisions, Source};
use crate::planner::cordon::Cordon;
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::quarantine;

/// Adds the quarantine to `cordon`, which is what the node's slot calls for.
pub fn cordon(context: &Context, name: &str, node: &Node, cordon: Cordon) -> Cordon {
    let fleet = context.fleet;
    let decisions = quarantine::decisions_in(Some(node), fleet.states.get(name));
    if node.is_bare_metal || (decisions.is_empty() && cordon.quarantine().is_none()) {
        return cordon;
    }
    // Someone has uncordoned the node. Its agent must first hear that it is no longer drained.
    if context.holder(name, node).is_some_and(Holder::was_drained) && !node.cordon.unschedulable {
        return cordon;
    }
    let is_in_force = decisions.has(Source::Operator)
        || (decisions.has(Source::Automatic) && quarantine::is_admitted(fleet, name, node));
    // Only a full plan asks the cap. A job that ends before the next must not let pods onto the node.
    let awaits_cap = decisions.has(Source::Automatic) && !fleet.ledger.self_quarantined.is_full;
    if is_in_force {
        cordon.quarantined(decisions).kept_through_upgrades(&node.labels)
    } else if cordon.is_for_quarantine() && relies_on_cordon(context, name, node, &cordon) {
        // A quarantine in the Node's annotation counts as admitted by the cap, so only a release
        // is written there.
        if decisions.has_any() { cordon } else { cordon.quarantined(decisions) }
    } else {
        let released = cordon.without_quarantine();
        let would_uncordon = node.cordon.unschedulable && !released.unschedulable;
        if awaits_cap && would_uncordon { node.cordon.clone() } else { released }
    }
}

/// Whether a job or another tool found the node cordoned, and so set no cordon of its own.
fn relies_on_cordon(context: &Context, name: &str, node: &Node, cordon: &Cordon) -> bool {
    let fleet = context.fleet;
    cordon.grant().is_some()
        || context.is_set_aside(name, node)
        || fleet.report(name, &node.uid).is_some_and(|(_, status)| status.under_way)
        || fleet.other_tool_on(name, node).is_some()
}

/// Passes on the decisions that the agent has not reported, and says whether the cap refuses its own.
/// `spec` must already have the answer on a drain in Slurm.
pub fn update_spec(fleet: &Fleet, name: &str, node: &Node, state: &State, spec: &mut Spec) {
    let decisions = quarantine::decisions_in(Some(node), Some(state));
    let has_no_room = if node.is_bare_metal {
        spec.refused_drain_until().is_some()
    } else {
        fleet.ledger.self_quarantined.is_full && !quarantine::is_admitted(fleet, name, node)
    };
    spec.quarantine_refused = quarantine::is_automatic(&decisions) && has_no_room;
    let is_reported =
        fleet.report(name, &node.uid).is_some_and(|(_, status)| status.quarantine == decisions);
    spec.quarantine = if is_reported { Decisions::default() } else { decisions };
}
