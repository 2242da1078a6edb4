//! The repairs, reboots and self-tests that nodes request for themselves.

use crate::model::job_kind::JobKind;
use crate::model::node_state::Status;
use crate::planner::fleet::{Node, State};
use crate::planner::protocol::context::Context;

pub struct Request<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    /// The reserved Rollout name that the job goes by.
    pub rollout: &'a str,
    state: &'a State,
    status: &'a Status,
}

impl Request<'_> {
    pub fn kind(&self) -> JobKind {
        JobKind::of(self.rollout)
    }
}

/// Whether the node has requested a repair, even one that is not due yet.
pub fn has_repair(status: &Status) -> bool {
    status.request.as_ref().is_some_and(|request| JobKind::of(&request.rollout) == JobKind::Repair)
}

/// Every request. One stays in its node's status until its job has ended.
pub fn all<'a>(context: &Context<'a, '_>) -> impl Iterator<Item = Request<'a>> {
    let fleet = context.fleet;
    context.counts.maybe_active.iter().filter_map(|name| {
        let (name, node) = fleet.nodes.get_key_value(name)?;
        let (state, status) = fleet.report(name, &node.uid)?;
        Some(Request { name, node, rollout: status.requested()?, state, status })
    })
}

/// The requests that have no slot yet, in the order in which they are to get one.
pub fn waiting<'a>(context: &Context<'a, '_>) -> Vec<Request<'a>> {
    let mut waiting: Vec<_> = all(context).collect();
    waiting.retain(|request| {
        !request.status.under_way && context.holder(request.name, request.node).is_none()
    });
    waiting.sort_by_key(|request| {
        let runs_controller = context.fleet.own_node.as_deref() == Some(request.name);
        (request.state.displaced_at(), runs_controller, request.status.busy_gpus)
    });
    waiting
}
