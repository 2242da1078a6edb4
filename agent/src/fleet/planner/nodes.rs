//! What each Node and NodeState should carry, given the ledger as it has been committed.

use super::holders::{Holder, Phase};
use super::{Situation, Write};
use crate::cluster::node_state::{Displaced, Grant, JobState, Spec, Status, Work};
use crate::fleet::eligibility;
use crate::fleet::marks::Marks;
use crate::fleet::model::{Drained, Fleet, Node, Policy, State};
use crate::health::Verdict;

pub fn writes(situation: &Situation, holders: &[Holder]) -> Vec<Write> {
    let fleet = situation.fleet;
    let mut writes = Vec::new();
    for (name, node) in &fleet.nodes {
        let holder = holders.iter().find(|it| it.slot.is_for(name, &node.uid));
        let marks = marks(fleet, name, node, holder).filter(|marks| *marks != node.marks);
        writes.extend(marks.map(|marks| Write::Marks { node: name.clone(), marks }));
        let is_silent = fleet.report(name, &node.uid).is_some_and(|(state, status)| {
            fleet.has_been_silent(state.heard, status.silent_after())
        });
        if is_silent && node.hardware.is_some_and(|verdict| verdict != Verdict::Unknown) {
            writes.push(Write::Silent { node: name.clone() });
        }
    }
    for (name, state) in &fleet.states {
        // Our copy of the Nodes may be behind, so an agent that is alive keeps its object.
        let limit = state.status.as_ref().map_or(fleet.claim_within, Status::silent_after);
        if !fleet.nodes.contains_key(name)
            && fleet.has_been_silent(state.heard, limit)
            && !fleet.ledger.all().any(|it| it.node == *name)
        {
            writes.push(Write::Forget { node: name.clone() });
        } else if let Some(spec) =
            spec(situation, name, state, holders).filter(|spec| *spec != state.spec)
        {
            writes.push(Write::Spec { node: name.clone(), spec: spec.into() });
        }
    }
    writes
}

/// `None` leaves the Node as it is.
fn marks(fleet: &Fleet, name: &str, node: &Node, holder: Option<&Holder>) -> Option<Marks> {
    // Marks from a grant that our copy of the ledger has not heard of are not ours to judge.
    if node.marks.grant() > Some(fleet.ledger.last_grant) {
        return None;
    }
    match holder {
        Some(holder) if holder.phase == Phase::Closed && !holder.is_out_of_service() => {
            Some(node.marks.released())
        }
        Some(holder) if holder.is_ending() => None,
        // After someone's uncordon, the agent must hear that the drain is void before we cordon.
        Some(holder) if holder.was_drained() && !node.marks.unschedulable => None,
        Some(holder) => holder.wanted_marks(),
        None if fleet.ledger.set_aside.iter().any(|slot| slot.is_for(name, &node.uid)) => {
            Some(node.marks.set_aside())
        }
        None if fleet.report(name, &node.uid).is_some_and(|(_, status)| status.under_way) => None,
        None => Some(node.marks.released()),
    }
}

/// `None` leaves the NodeState as it is.
fn spec(situation: &Situation, name: &str, state: &State, holders: &[Holder]) -> Option<Spec> {
    let fleet = situation.fleet;
    let mut spec = state.spec.clone();
    let own = || holders.iter().filter(|it| it.slot.node == name && it.slot.state_uid == state.uid);
    for holder in own() {
        let number = holder.slot.number;
        // Closed even if it was never delivered, or a stalled controller could deliver it later.
        let was_replaced = holder.node.is_none() && fleet.nodes.contains_key(name);
        if holder.is_ending() || was_replaced {
            spec.closed = spec.closed.max(number);
        } else if number > spec.closed && spec.grant.as_ref().is_none_or(|it| it.number <= number) {
            spec.grant = grant(fleet, holder, spec.grant.as_ref()).or(spec.grant);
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
        && !fleet
            .ledger
            .slots
            .iter()
            .any(|it| it.number == status.claim && it.is_for(name, &status.node_uid))
    {
        spec.closed = spec.closed.max(status.claim);
    }
    spec.grant = spec.open_grant().cloned();

    if let Some(node) = fleet.nodes.get(name) {
        // A grant that is still open was made to another Node, and must not be readdressed.
        if spec.node_uid != node.uid && !spec.node_uid.is_empty() && spec.grant.is_some() {
            return None;
        }
        spec.node_uid.clone_from(&node.uid);
        spec.work = work(situation, name, node, state);
    }
    Some(spec)
}

/// `None` while there is nothing to tell the agent yet.
fn grant(fleet: &Fleet, holder: &Holder, delivered: Option<&Grant>) -> Option<Grant> {
    let delivered = delivered.filter(|grant| grant.number == holder.slot.number);
    let is_cordoned = holder.node?.marks.unschedulable;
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
        None => (is_cordoned && holder.was_drained(), delivered.and_then(|it| it.obstacle.clone())),
    };
    Some(Grant {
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

fn work(situation: &Situation, name: &str, node: &Node, state: &State) -> Vec<Work> {
    let fleet = situation.fleet;
    let status = fleet.report(name, &node.uid).map(|(_, status)| status);
    let has_claimed = status.is_some_and(|status| status.under_way);
    let is_recovering =
        has_claimed || status.is_some_and(|it| it.job_in(JobState::Failed).is_some());
    let item = |policy: &Policy| {
        let obstacle = if has_claimed {
            eligibility::after_claim(policy, node)
        } else {
            eligibility::on_node(policy, node)
        };
        let held = obstacle.is_some() || situation.stoppage(policy, is_recovering).is_some();
        // Work that is done is left as it is, so that a pause does not write to the whole fleet.
        let is_done = status.is_some_and(|status| status.done.contains(&policy.work.id));
        let settled = state.spec.work.iter().find(|it| is_done && it.id == policy.work.id);
        Work { held: settled.map_or(held, |it| it.held), ..policy.work.clone() }
    };
    let applies = |it: &&Policy| {
        it.selects(&node.labels) && eligibility::ownership(fleet, it, name, node).is_none()
    };
    fleet.rollouts.iter().filter(applies).map(item).collect()
}
