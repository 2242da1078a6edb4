//! Which agents have stopped reporting, so that no view takes a last report for the present.

use crate::model::time::Moment;
use crate::planner::fleet::{Fleet, Node};

/// When the node's agent last reported, if it has missed its heartbeats since.
pub fn since(fleet: &Fleet, name: &str, node: &Node) -> Option<Moment> {
    let (state, status) = fleet.report(name, &node.uid)?;
    fleet.has_missed_heartbeats(state, status).then_some(state.heard)
}

/// The NodeStates that the controller has yet to mark as silent.
pub fn unmarked(fleet: &Fleet) -> impl Iterator<Item = &str> {
    fleet.states.iter().filter_map(|(name, state)| {
        let status = state.status.as_ref().filter(|status| status.silence.is_none())?;
        fleet.has_been_silent(state.heard, status.silent_after()).then_some(name.as_str())
    })
}
