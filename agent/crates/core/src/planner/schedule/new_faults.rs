//! The faults that a node has had only since its job, and that count against its batch.

use std::collections::BTreeSet;

use crate::model::finding::{Severity, Verdict};
use crate::model::ledger::{Batch, NodeFault};
use crate::model::node_state::Status;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::validated::ValidRollout;
use crate::planner::{eligibility, quarantine};

/// The node's fatal findings. Being down counts too, since a host that hangs reports no finding.
pub fn faults<'a>(node: &Node, status: &'a Status) -> impl Iterator<Item = NodeFault> + use<'a> {
    let findings = status.health.iter().flat_map(|health| &health.findings);
    let fatal = findings.filter(|finding| finding.severity == Severity::Fatal);
    fatal.map(NodeFault::of_finding).chain(node.is_down().then(NodeFault::down))
}

/// Drops the batch's faults that have cleared, and adds those that are new on a finished member.
/// What the Rollout did to a member counts whatever the member's labels become.
pub fn update_faults(batch: &mut Batch, fleet: &Fleet, rollout: &ValidRollout) {
    let watched = |name: &str| {
        let node = fleet.nodes.get(name)?;
        (!eligibility::is_ignored(node) && !quarantine::is_by_operator(fleet, name)).then_some(node)
    };
    batch.faults.retain(|name, fault| {
        let Some(node) = watched(name) else { return false };
        fleet.status_of(name).is_none_or(|status| may_still_have(node, status, fault))
    });
    // A node that has a slot, for whichever Rollout, is judged by its job instead.
    let in_ledger: BTreeSet<_> = fleet.ledger.all().map(|slot| &slot.node).collect();
    for (name, known) in batch.members.iter().filter(|(name, _)| !in_ledger.contains(name)) {
        if let Some(node) = watched(name)
            && let Some(status) = fleet.status_of(name)
            && let Some(fault) = faults(node, status).find(|fault| !known.contains(fault))
            && rollout.is_done(status)
        {
            batch.faults.entry(name.clone()).or_insert(fault);
        }
    }
}

/// Hardware that cannot be read has not shown that its fault is gone.
fn may_still_have(node: &Node, status: &Status, fault: &NodeFault) -> bool {
    let is_unread = status.health.as_ref().is_none_or(|health| health.verdict == Verdict::Unknown);
    (is_unread && !fault.is_down()) || faults(node, status).any(|present| present == *fault)
}
