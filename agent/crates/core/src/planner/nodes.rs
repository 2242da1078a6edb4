//! What each Node and NodeState should carry, given the ledger as it has been committed.

use super::fleet::{Drained, Node, State};
use super::holders::{Holder, Phase};
use super::marks::Marks;
use super::queue::Queue;
use super::situation::Situation;
use super::windows::Opening;
use super::{Write, work};
use crate::model::finding::Verdict;
use crate::model::node_state::{Displaced, Grant, Spec, Status};

/// At most one for the Node of this name, and one for the NodeState.
pub fn writes(
    situation: &Situation,
    queue: &Queue,
    name: &str,
) -> impl Iterator<Item = Write> + use<> {
    let fleet = situation.fleet;
    let (node, state) = (fleet.nodes.get(name), fleet.states.get(name));
    let on_node = node.and_then(|node| {
        let marks = marks(situation, name, node).filter(|marks| *marks != node.marks);
        let is_silent = |state: &State| {
            let own = state.status.as_ref().filter(|it| it.node_uid == node.uid);
            own.is_some_and(|it| fleet.has_been_silent(state.heard, it.silent_after()))
        };
        let is_outdated =
            state.is_some_and(is_silent) && node.hardware.is_some_and(|it| it != Verdict::Unknown);
        (marks.map(|marks| Write::Marks { node: name.to_owned(), marks }))
            .or_else(|| is_outdated.then(|| Write::Silent { node: name.to_owned() }))
    });
    let on_state = state.and_then(|state| {
        // Our copy of the Nodes may be behind, so an agent that is alive keeps its object.
        let limit = state.status.as_ref().map_or(fleet.claim_within, Status::silent_after);
        if node.is_none()
            && fleet.has_been_silent(state.heard, limit)
            && !fleet.ledger.all().any(|it| it.node == name)
        {
            return Some(Write::Forget { node: name.to_owned() });
        }
        let spec =
            spec(situation, queue, (name, node), state).filter(|spec| *spec != state.spec)?;
        Some(Write::Spec { node: name.to_owned(), spec: spec.into() })
    });
    on_node.into_iter().chain(on_state)
}

/// `None` leaves the Node as it is.
fn marks(situation: &Situation, name: &str, node: &Node) -> Option<Marks> {
    let fleet = situation.fleet;
    // Marks from a grant that our copy of the ledger has not heard of are not ours to judge.
    if node.marks.grant() > Some(fleet.ledger.last_grant) {
        return None;
    }
    match situation.holder(name, node) {
        Some(holder) if holder.phase == Phase::Closed && !holder.is_out_of_service() => {
            Some(node.marks.released())
        }
        Some(holder) if holder.is_ending() => None,
        // After someone's uncordon, the agent must hear that the drain is void before we cordon.
        Some(holder) if holder.was_drained() && !node.marks.unschedulable => None,
        Some(holder) => holder.wanted_marks.clone(),
        None if node.marks.grant().is_none() => None,
        None if situation.is_set_aside(name, node) => Some(node.marks.set_aside()),
        None if fleet.report(name, &node.uid).is_some_and(|(_, status)| status.under_way) => None,
        None => Some(node.marks.released()),
    }
}

/// `None` leaves the NodeState as it is.
fn spec(
    situation: &Situation,
    queue: &Queue,
    (name, node): (&str, Option<&Node>),
    state: &State,
) -> Option<Spec> {
    let fleet = situation.fleet;
    let mut spec = state.spec.clone();
    let own = || situation.holders_named(name).filter(|it| it.slot.state_uid == state.uid);
    for holder in own() {
        let number = holder.slot.number;
        // Closed even if it was never delivered, or a stalled controller could deliver it later.
        let was_replaced = holder.node.is_none() && node.is_some();
        if holder.is_ending() || was_replaced {
            spec.closed = spec.closed.max(number);
        } else if number > spec.closed && spec.grant.as_ref().is_none_or(|it| it.number <= number) {
            spec.grant = grant(situation, holder, spec.grant.as_ref()).or(spec.grant);
        }
        match &holder.phase {
            Phase::Displaced { reason, pause } => {
                spec.displaced = Some(Displaced {
                    reason: reason.clone(),
                    at: fleet.now,
                    not_before: fleet.now.plus(*pause),
                });
            }
            Phase::Verified => spec.displaced = None,
            _ => {}
        }
    }
    if let Some(number) = spec.grant.as_ref().map(|grant| grant.number)
        && number <= fleet.ledger.last_grant
        && own().all(|holder| holder.slot.number != number)
    {
        spec.closed = spec.closed.max(number);
    }
    // The agent still believes in a slot that has left the ledger, as after its Node was forgotten.
    if let Some(status) =
        state.status.as_ref().filter(|it| it.under_way && it.claim <= fleet.ledger.last_grant)
        && !situation
            .holders_named(name)
            .any(|it| it.slot.number == status.claim && it.slot.node_uid == status.node_uid)
    {
        spec.closed = spec.closed.max(status.claim);
    }
    spec.grant = spec.open_grant().cloned();

    if let Some(node) = node {
        // A grant that is still open was made to another Node, and must not be readdressed.
        if spec.node_uid != node.uid && !spec.node_uid.is_empty() && spec.grant.is_some() {
            return None;
        }
        spec.work = work::of(situation, queue, (name, node), state);
        // A node that has never had anything to do is not written to.
        if spec != Spec::default() || !state.is_at_rest() {
            spec.node_uid.clone_from(&node.uid);
        }
    }
    Some(spec)
}

/// `None` while there is nothing to tell the agent yet.
fn grant(situation: &Situation, holder: &Holder, delivered: Option<&Grant>) -> Option<Grant> {
    let fleet = situation.fleet;
    let delivered = delivered.filter(|grant| grant.number == holder.slot.number);
    let node = holder.node?;
    let is_being_drained = holder.drain_order().is_some();
    // Waiting for the cordon and the first listing of pods saves a write.
    if delivered.is_none()
        && (!holder.is_marked() || (is_being_drained && holder.drained.is_none()))
    {
        return None;
    }
    let (drained, obstacle) = match holder.drained.filter(|_| is_being_drained) {
        Some(Drained::Yes) => (true, None),
        Some(Drained::Soon(_)) => (false, None),
        Some(Drained::Obstructed(obstacle)) => (false, Some(obstacle.clone())),
        None if node.is_bare_metal => (true, None),
        None => (
            node.marks.unschedulable && holder.was_drained(),
            delivered.and_then(|it| it.obstacle.clone()),
        ),
    };
    let closing = holder.windows(situation).filter_map(|(_, it)| match it {
        Opening::Until(moment) => Some(moment),
        Opening::Always | Opening::From(_) => None,
    });
    let is_claimed = holder.phase != Phase::Granted;
    Some(Grant {
        claim_by: if is_claimed { delivered.and_then(|it| it.claim_by) } else { closing.min() },
        number: holder.slot.number,
        rollout: holder.slot.rollout.clone(),
        drained,
        since: delivered.filter(|it| it.drained == drained).map_or(fleet.now, |it| it.since),
        return_within: holder.policy.spec.return_within,
        obstacle,
        returning: holder
            .is_returning()
            .then(|| delivered.and_then(|it| it.returning).unwrap_or(fleet.now)),
        blocked: holder.blockage().map(|obstacle| obstacle.to_string()),
    })
}
