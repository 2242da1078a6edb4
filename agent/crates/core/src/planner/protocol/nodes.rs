//! What each Node and NodeState should carry, given the ledger as it was read.

use super::context::Context;
use super::holders::{Holder, Phase};
use super::recovery::Unlisted;
use super::{quarantined, service};
use crate::model::finding::Verdict;
use crate::model::node_state::{Displaced, Grant, JobState, PastSlot, Spec, Status, Work};
use crate::planner::cordon::Cordon;
use crate::planner::drain::report::Drained;
use crate::planner::fault_drains;
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::new_nodes;
use crate::planner::power::records;
use crate::planner::quarantine;
use crate::planner::recording;
use crate::planner::writes::Write;

/// How many of its past slots a NodeState lists.
const PAST_SLOTS: usize = 5;

/// At most one write for the Node of this name, and one for its NodeState. `work` gives the
/// Rollouts that the schedule wants the node to have.
pub fn writes(
    context: &Context,
    name: &str,
    work: impl FnOnce(&Node, &State) -> Vec<Work>,
) -> impl Iterator<Item = Write> {
    let on_node = node_write(context, name);
    on_node.into_iter().chain(state_write(context, name, work))
}

fn node_write(context: &Context, name: &str) -> Option<Write> {
    let fleet = context.fleet;
    let node = fleet.nodes.get(name)?;
    let for_slot = wanted_cordon(context, name, node).unwrap_or_else(|| node.cordon.clone());
    let cordon = quarantined::cordon(context, name, node, for_slot);
    if cordon != node.cordon {
        return Some(Write::Cordon { node: name.to_owned(), cordon });
    }
    let (state, status) = fleet.report(name, &node.uid)?;
    let has_stale_verdict = fleet.has_been_silent(state.heard, status.silent_after())
        && node.hardware.is_some_and(|verdict| verdict != Verdict::Unknown);
    has_stale_verdict.then(|| Write::Silent { node: name.to_owned() })
}

/// `None` leaves the Node as it is.
fn wanted_cordon(context: &Context, name: &str, node: &Node) -> Option<Cordon> {
    let fleet = context.fleet;
    let cordoned_for = node.cordon.grant();
    // Our copy of the ledger may be older than this cordon, and must not undo it.
    if cordoned_for > Some(fleet.ledger.last_grant) {
        return None;
    }
    match context.holder(name, node) {
        Some(holder) if holder.phase == Phase::Closed && !holder.is_out_of_service() => {
            Some(cordon_after_slot(fleet, name, node))
        }
        Some(holder) if holder.is_ending() => None,
        // Someone has uncordoned the node. Its agent must first hear that it is no longer drained.
        Some(holder) if holder.was_drained() && !node.cordon.unschedulable => None,
        Some(holder) if holder.is_being_drained() => {
            Some(node.cordon.with_pods(holder.drain?.to_record.as_ref()?))
        }
        Some(holder) => holder.wanted_cordon.clone(),
        None if let Some(unlisted) = Unlisted::named(context, name) => {
            unlisted.needs_cordon().then(|| node.cordon.cordoned(unlisted.claim))
        }
        None if cordoned_for.is_none() => None,
        None if context.is_set_aside(name, node) => {
            Some(node.cordon.set_aside().kept_through_upgrades(&node.labels))
        }
        // Only the agent's word shows that no job is half done on the node.
        None => {
            let (_, status) = fleet.report(name, &node.uid)?;
            (!status.under_way).then(|| cordon_after_slot(fleet, name, node))
        }
    }
}

/// What a Node carries once we have no more work on it.
fn cordon_after_slot(fleet: &Fleet, name: &str, node: &Node) -> Cordon {
    match service::tool_under_our_cordon(fleet, name, node) {
        Some(_) => node.cordon.set_aside(),
        None => node.cordon.released(),
    }
}

fn state_write(
    context: &Context,
    name: &str,
    work: impl FnOnce(&Node, &State) -> Vec<Work>,
) -> Option<Write> {
    let fleet = context.fleet;
    let state = fleet.states.get(name)?;
    let node = fleet.nodes.get(name);
    if node.is_none() && is_abandoned(context, name, state) {
        return Some(Write::Forget { node: name.to_owned() });
    }
    let mut spec = state.spec.clone();
    deliver_or_close(context, name, state, &mut spec);
    close_forgotten(context, name, state, &mut spec);
    spec.grant = spec.open_grant().cloned();
    spec.power_cycle = records::copy_for(fleet, name, state);

    if let Some(node) = node {
        // A grant that is still open was made to another Node, and must not pass to this one.
        let is_readdressed = spec.node_uid != node.uid && !spec.node_uid.is_empty();
        if is_readdressed && spec.grant.is_some() && context.holder(name, node).is_none() {
            return None;
        }
        new_nodes::withdraw_request(fleet, node, &mut spec);
        spec.work = work(node, state);
        spec.fault_drain = fault_drains::answer(fleet, name, state);
        quarantined::update_spec(fleet, name, node, state, &mut spec);
        spec.before_failure =
            fleet.report(name, &node.uid).and_then(|(_, status)| before_failure(status, &spec));
        // A node that has never had anything to do is not written to.
        if spec != Spec::default() || !state.is_idle() {
            spec.node_uid.clone_from(&node.uid);
        }
    }
    (spec != state.spec).then(|| Write::Spec { node: name.to_owned(), spec: spec.into() })
}

/// The work that is no answer to the node's failure: all that it has when the failure is first seen.
/// Only an edit made after a failure may run a step again that was stopped for an operator.
fn before_failure(status: &Status, spec: &Spec) -> Option<Vec<String>> {
    let was_there = |id: &String| spec.before_failure.as_ref().is_none_or(|ids| ids.contains(id));
    match status.job_under_way()?.state {
        JobState::Failed => {
            Some(spec.work.iter().map(|work| work.id.clone()).filter(was_there).collect())
        }
        // A job that failed and was set aside is still failed while it awaits a slot for a reboot.
        JobState::NeedsSlot => spec.before_failure.clone(),
        _ => None,
    }
}

/// Whether a NodeState with no Node may be deleted. Our copy of the Nodes may be behind, so an agent
/// that still reports keeps its NodeState. So does a quarantined node, which may be away for repair.
fn is_abandoned(context: &Context, name: &str, state: &State) -> bool {
    let fleet = context.fleet;
    let limit = state.status.as_ref().map_or(fleet.claim_within, Status::silent_after);
    fleet.has_been_silent(state.heard, limit)
        && !fleet.ledger.all().any(|slot| slot.node == name)
        && !quarantine::is_by_operator(fleet, name)
}

/// Delivers the grant of each slot that the ledger has for this NodeState, or closes its number.
fn deliver_or_close(context: &Context, name: &str, state: &State, spec: &mut Spec) {
    let fleet = context.fleet;
    for holder in context.holders_named(name).filter(|holder| holder.slot.state_uid == state.uid) {
        let number = holder.slot.number;
        let new_node = fleet.nodes.get(name).filter(|_| holder.node.is_none());
        let is_other_machine = new_node.is_some_and(|node| fleet.report(name, &node.uid).is_some())
            && fleet.registered_again(holder.slot).is_none();
        if holder.is_ending() && number > spec.closed {
            record_past_slot(fleet, holder, spec);
        }
        if holder.is_ending() || is_other_machine {
            // Even an undelivered number is closed, or a stalled controller could deliver it later.
            spec.closed = spec.closed.max(number);
        } else if new_node.is_some() {
            // The job waits until the slot has passed to the new Node, which is not cordoned yet.
            spec.grant.take_if(|grant| grant.number == number);
        } else if number > spec.closed
            && spec.grant.as_ref().is_none_or(|grant| grant.number <= number)
            && let Some(grant) = wanted_grant(context, holder, spec.grant.as_ref())
        {
            spec.grant = Some(grant);
        }
        match &holder.phase {
            Phase::Displaced { cause, retry_after } => {
                spec.displaced = Some(Displaced {
                    reason: cause.to_string(),
                    at: fleet.now,
                    not_before: fleet.now.plus(*retry_after),
                });
            }
            Phase::Verified => spec.displaced = None,
            _ => {}
        }
    }
}

/// Called only for the write that closes the slot's number, so that it costs no write of its own.
fn record_past_slot(fleet: &Fleet, holder: &Holder, spec: &mut Spec) {
    spec.past_slots.push(PastSlot {
        rollout: holder.rollout_name.to_owned(),
        from: holder.slot.since,
        to: fleet.now,
        set_aside: holder.is_out_of_service(),
    });
    spec.past_slots.drain(..spec.past_slots.len().saturating_sub(PAST_SLOTS));
}

/// Closes a grant or a claim whose slot has left the ledger, as when a deleted Node was forgotten.
/// A number that our copy of the ledger has not reached is left alone.
fn close_forgotten(context: &Context, name: &str, state: &State, spec: &mut Spec) {
    let last_grant = context.fleet.ledger.last_grant;
    let slots = || context.holders_named(name).map(|holder| holder.slot);
    // A NodeState that was made again does not have the number closed yet.
    if let Some(node) = context.fleet.nodes.get(name)
        && let Some(number) = context.set_aside_number(name, node)
    {
        spec.closed = spec.closed.max(number);
    }
    // The slot need not name this NodeState: a controller that still saw an earlier one may have
    // written the ledger.
    if let Some(grant) = &spec.grant
        && grant.number <= last_grant
        && !slots().any(|slot| slot.number == grant.number)
    {
        spec.closed = spec.closed.max(grant.number);
    }
    if let Some(status) = &state.status
        && status.under_way
        && status.claim <= last_grant
        && !slots().any(|slot| slot.number == status.claim)
    {
        spec.closed = spec.closed.max(status.claim);
    }
}

/// The grant as the agent should see it, or `None` while there is nothing to tell the agent yet.
fn wanted_grant(context: &Context, holder: &Holder, stored: Option<&Grant>) -> Option<Grant> {
    let now = context.fleet.now;
    let node = holder.node?;
    let delivered = stored.filter(|grant| grant.number == holder.slot.number);
    let is_being_drained = holder.is_being_drained();
    // Waiting for the cordon and for the first list of pods saves a write.
    if delivered.is_none()
        && (!holder.has_wanted_cordon() || (is_being_drained && holder.drain.is_none()))
    {
        return None;
    }
    // Until an edit is on record the node has the earlier packages, and would claim the slot for those.
    if delivered.is_none()
        && holder.phase == Phase::Granted
        && recording::is_awaited(context.fleet, &holder.rollout)
    {
        return None;
    }
    let progress = if is_being_drained { holder.drained() } else { None };
    let (drained, obstacle) = match progress {
        Some(Drained::Yes) => (true, None),
        Some(Drained::Soon(_)) => (false, None),
        Some(Drained::Blocked(cause)) => (false, Some(cause.clone())),
        None if node.is_bare_metal => (true, None),
        // With no news of the pods, the last word stands for as long as the cordon does.
        None => (
            node.cordon.unschedulable && holder.was_drained(),
            delivered.and_then(|grant| grant.obstacle.clone()),
        ),
    };
    let claim_by = if holder.phase == Phase::Granted {
        context.windows_of(holder).filter_map(|(_, opening)| opening.closes()).min()
    } else {
        delivered.and_then(|grant| grant.claim_by)
    };
    let returning_since = delivered.and_then(|grant| grant.returning).unwrap_or(now);
    Some(Grant {
        number: holder.slot.number,
        rollout: holder.slot.rollout.clone(),
        drained,
        since: delivered.filter(|grant| grant.drained == drained).map_or(now, |grant| grant.since),
        return_within: holder.rollout.spec.return_within,
        claim_by,
        obstacle,
        blocked: holder.blocked_reason().map(|reason| reason.to_string()),
        returning: holder.not_back.is_some().then_some(returning_since),
        awaits: holder.not_back.as_ref().map(ToString::to_string),
        power_cycles: (context.fleet.power.as_ref())
            .is_some_and(|power| power.nodes.find(&holder.slot.node).is_some()),
    })
}
