//! Which nodes count against a Budget's `maxUnavailable`.

use super::fleet::{Fleet, Node, State};
use super::quarantine;
use crate::model::finding::Verdict;
use crate::model::node_state::Status;

/// Whether the node is out of service, for whatever reason. For a host with no Node, only its agent
/// can tell.
pub fn is_unavailable(fleet: &Fleet, name: &str, node: &Node) -> bool {
    let reports_out_of_service = |(state, status): (&State, &Status)| {
        status.under_way
            || fleet.has_missed_heartbeats(state, status)
            || status.health.as_ref().is_some_and(|health| health.verdict == Verdict::NotReady)
    };
    node.is_down()
        || node.cordon.unschedulable
        || quarantine::in_force(fleet, name, node).is_some()
        || (node.is_bare_metal && fleet.report(name, &node.uid).is_none_or(reports_out_of_service))
}
