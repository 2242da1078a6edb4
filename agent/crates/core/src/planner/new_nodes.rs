//! The self-test that a new node must pass before its start-up taint is lifted.

use super::fleet::{Fleet, Node};
use super::quarantine;
use super::writes::Write;
use crate::model::author::Author;
use crate::model::node_state::Spec;
use crate::model::quarantine::Source;
use crate::model::self_test::SelfTestRequest;

/// How far a node that is otherwise fit for work has come with its self-test.
pub enum SelfTestState {
    /// It has passed, an operator has waived it, or the node's config asks for none.
    Satisfied,
    Awaited,
    /// With the write that asks for it.
    Unasked(Write),
}

pub fn has_startup_taint(fleet: &Fleet, node: &Node) -> bool {
    node.taints.iter().any(|taint| Some(&taint.key) == fleet.tainting.startup_key.as_ref())
}

pub fn self_test_state(fleet: &Fleet, name: &str, node: &Node) -> SelfTestState {
    // Only the agent's report tells whether it tests new nodes.
    let Some((state, status)) = fleet.report(name, &node.uid) else {
        return SelfTestState::Awaited;
    };
    let Some(tests) = status.self_test.as_ref().filter(|tests| tests.new_nodes) else {
        return SelfTestState::Satisfied;
    };
    let Some(request) = state.spec.self_test.as_ref().filter(|request| request.new_node) else {
        let author = Author::agent("the node is new, and has its start-up taint");
        let number = state.next_self_test(fleet.now);
        let self_test = Some(SelfTestRequest { number, author, new_node: true }.into());
        let spec = Spec { self_test, ..state.spec.clone() }.into();
        return SelfTestState::Unasked(Write::Spec { node: name.to_owned(), spec });
    };
    // A failure comes with a quarantine, which counts here even if the cap has no room for it.
    let has_failed = quarantine::decisions(fleet, name).has(Source::Automatic);
    if tests.answered >= request.number && !has_failed {
        SelfTestState::Satisfied
    } else {
        SelfTestState::Awaited
    }
}

/// Withdraws the request for a new node's self-test, if the node is no longer new or is another one.
/// A node whose taint was lifted by hand must not be drained for it.
pub fn withdraw_request(fleet: &Fleet, node: &Node, spec: &mut Spec) {
    let is_other_node = !spec.node_uid.is_empty() && spec.node_uid != node.uid;
    spec.self_test
        .take_if(|request| is_other_node || (request.new_node && !has_startup_taint(fleet, node)));
}
