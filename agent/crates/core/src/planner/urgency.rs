//! Which nodes need not wait their usual turn. No limit on slots makes an exception for them.

use super::fleet::{Fleet, Node};
use super::new_nodes::has_startup_taint;
use super::validated::{ValidBudget, ValidRollout};
use crate::model::budget::Repairs;
use crate::model::job_kind::JobKind;
use crate::model::rollout::NewNodes;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The node has a version that a rollback has withdrawn. It waits for no window, soak or canary.
    Rollback,
    /// The node is new, under `newNodes: immediately`. It waits for no window, batch or canary.
    NewNode,
}

pub fn of(fleet: &Fleet, rollout: &ValidRollout, name: &str, node: &Node) -> Option<Urgency> {
    if rollout.spec.new_nodes == NewNodes::Immediately && has_startup_taint(fleet, node) {
        return Some(Urgency::NewNode);
    }
    let rolls_back = rollout.is_rollback()
        && fleet.report(name, &node.uid).is_some_and(|(_, status)| rollout.rolls_back(status));
    rolls_back.then_some(Urgency::Rollback)
}

/// Whether the node's job may begin while the Budget's windows are closed.
pub fn ignores_windows(
    fleet: &Fleet,
    budget: &ValidBudget,
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> bool {
    (rollout.kind() == JobKind::Repair && budget.spec.repairs == Repairs::Anytime)
        || of(fleet, rollout, name, node).is_some()
}
