//! The power cycle of a slot holder that asked for its reboot and is lost.
//!
//! ```text
//! check the BMC -> ledger: started -> NodeState: started -> off -> wait -> on -> both: done
//! ```
//!
//! # Why it happens at most once
//!
//! 1. A power cycle enters the ledger by compare-and-swap, only if its slot has had none and
//!    `maxPerHour` has room. It names one term of one leader.
//! 2. Only that leader turns the node off, and only once it has read the record back from both the
//!    ledger and the NodeState. Either copy restores the other.
//! 3. The NodeState's copy is a compare-and-swap too, so the leader has then seen every report that
//!    the agent made before it. A node that has come back is left alone.
//! 4. Nobody tries again. A leader that dies just before it acts has used up the slot's power cycle.
//!
//! # Why the node is not left off
//!
//! Every leader turns on the node of each Redfish record that has not ended, whatever has become of
//! its slot or its Node. It watches the BMC until the record's `until`, since an `Off` may still be on
//! its way. The leader that was named sends none after [`START_WITHIN`].

mod candidates;
pub mod events;
pub(super) mod records;
pub mod settings;
pub mod tasks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use self::records::of_slot;
pub use self::records::{is_at_limit, room_at};
use self::settings::Control;
use self::tasks::{Action, SlotId};
use super::fleet::Fleet;
use super::protocol::context::Context;
use super::protocol::holders::Holder;
use crate::model::power_cycle::{Blocked, CycleState, Method, Outcome, PowerCycle, PowerCycles};
use crate::model::time::Moment;

/// How long after its record a power cycle may begin.
pub const START_WITHIN: Duration = Duration::from_secs(30);
/// How long after its record a BMC may take to turn the node off. It covers [`START_WITHIN`], the
/// timeout of a request, and the error of two controllers' clocks.
const OFF_WITHIN: Duration = Duration::from_mins(3);
/// The bounds of the pause before another try at turning a node on. BMCs lock an account after a few
/// failed logins, so the pause grows.
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(5);
const MAX_RETRY_PAUSE: Duration = Duration::from_mins(10);
/// How long a node that has left the cluster is still turned on. No command can name such a node.
const DELETED_NODE_TRIED_FOR: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(super) struct PowerPlan {
    /// The next value for the ledger.
    pub cycles: PowerCycles,
    pub actions: BTreeMap<SlotId, Action>,
    /// The slots whose lost nodes a power cycle may still bring back.
    pub awaited: BTreeSet<u64>,
}

pub(super) fn plan(context: &Context) -> PowerPlan {
    let fleet = context.fleet;
    let mut plan = PowerPlan::default();
    for mut cycle in records::all(fleet) {
        if let Some(outcome) = next_outcome(context, &cycle) {
            cycle.outcome = outcome;
        }
        if let Some(action) = next_action(fleet, &cycle) {
            plan.actions.insert(SlotId::of(&cycle), action);
        }
        plan.cycles.recent.push(cycle);
    }
    for holder in context.holders().filter(|holder| is_candidate(fleet, holder)) {
        let slot = SlotId { node: holder.slot.node.clone(), grant: holder.slot.number };
        match admit(fleet, holder, &plan.cycles.recent) {
            Ok(control) => {
                plan.cycles.recent.extend(new_record(fleet, &slot, control));
                plan.awaited.insert(slot.grant);
                plan.actions.insert(slot, Action::Check);
            }
            Err(blocked) => {
                plan.awaited.extend((blocked == Blocked::TooSoon).then_some(slot.grant));
                plan.cycles.blocked.insert(slot.node, blocked);
            }
        }
    }
    let awaited = context.holders().filter(|holder| is_awaited(fleet, holder));
    plan.awaited.extend(awaited.map(|holder| holder.slot.number));
    plan
}

/// Whether the holder's power cycle may still bring it back.
fn is_awaited(fleet: &Fleet, holder: &Holder) -> bool {
    let is_hopeful = |cycle: PowerCycle| {
        cycle.state() == CycleState::Started
            || due_back(holder, &cycle).is_some_and(|due| fleet.now < due)
    };
    holder.is_silent()
        && !holder.is_quarantined
        && of_slot(fleet, holder.slot).is_some_and(is_hopeful)
}

/// When a node whose power is, or may be, back on must have reported.
pub(super) fn due_back(holder: &Holder, cycle: &PowerCycle) -> Option<Moment> {
    matches!(cycle.state(), CycleState::Done | CycleState::Unconfirmed)
        .then(|| cycle.outcome.since.plus(holder.rollout.spec.return_within.get()))
}

/// Whether the holder is silent, and its slot has had no power cycle.
fn is_candidate(fleet: &Fleet, holder: &Holder) -> bool {
    fleet.power.is_some()
        && holder.is_silent()
        && of_slot(fleet, holder.slot).is_none()
        && !fleet.power_tasks.has_acted_on(holder.slot)
}

fn admit(fleet: &Fleet, holder: &Holder, recent: &[PowerCycle]) -> Result<Control, Blocked> {
    let control = candidates::control(fleet, holder)?;
    let min_silence = fleet.power.as_ref().map(|power| power.min_silence).unwrap_or_default();
    if holder.state.is_some_and(|state| fleet.now.since(state.heard) < min_silence) {
        Err(Blocked::TooSoon)
    } else if recent.iter().any(|cycle| cycle.node == holder.slot.node && !cycle.has_ended()) {
        Err(Blocked::EarlierCycle)
    } else if records::fills_limit(fleet, recent) {
        Err(Blocked::Limit)
    } else {
        Ok(control)
    }
}

/// `None` until the BMC has been checked.
fn new_record(fleet: &Fleet, slot: &SlotId, control: Control) -> Option<PowerCycle> {
    let outcome = match fleet.power_tasks.check(slot)? {
        Ok(()) => Outcome::new(CycleState::Started, fleet.now, ""),
        Err(cause) => Outcome::new(CycleState::Unreachable, fleet.now, cause),
    };
    let (method, takes) = match control {
        Control::Redfish { .. } => (Method::Redfish, OFF_WITHIN),
        Control::Command { timeout } => (Method::Command, START_WITHIN + timeout),
    };
    Some(PowerCycle {
        node: slot.node.clone(),
        grant: slot.grant,
        by: fleet.power_tasks.leader.clone(),
        method,
        at: fleet.now,
        until: fleet.now.plus(takes),
        outcome,
    })
}

/// What this controller knows of the power cycle that its record may not.
fn next_outcome(context: &Context, cycle: &PowerCycle) -> Option<Outcome> {
    let (fleet, slot) = (context.fleet, SlotId::of(cycle));
    let tasks = &fleet.power_tasks;
    let now = |state, cause: &str| Some(Outcome::new(state, fleet.now, cause));
    match (cycle.state(), tasks.outcome(&slot)) {
        (state, Some(outcome)) if outcome.state > state => Some(outcome.clone()),
        (CycleState::MayBeOff, _) if has_reported_since(fleet, cycle) => {
            now(CycleState::Unconfirmed, &cycle.outcome.cause)
        }
        (CycleState::MayBeOff, _) if is_no_longer_ours(fleet, cycle) => now(
            CycleState::Unconfirmed,
            &format!("it may still be off, since {}", cycle.outcome.cause),
        ),
        (CycleState::MayBeOff, Some(latest))
            if *latest > cycle.outcome && latest.cause != cycle.outcome.cause =>
        {
            Some(latest.clone())
        }
        (CycleState::Started, _) if tasks.is_running(&slot) => None,
        (CycleState::Started, _) if cycle.by == tasks.leader => {
            if may_begin(context, cycle) {
                None
            } else {
                now(CycleState::Cancelled, "")
            }
        }
        (CycleState::Started, _) if cycle.method == Method::Command && fleet.now > cycle.until => {
            now(CycleState::Unconfirmed, "the controller that was to run the command has stopped")
        }
        _ => None,
    }
}

fn may_begin(context: &Context, cycle: &PowerCycle) -> bool {
    let fleet = context.fleet;
    let still_qualifies = |holder: &Holder| {
        holder.slot.number == cycle.grant
            && holder.is_silent()
            && candidates::control(fleet, holder).is_ok()
    };
    fleet.now.since(cycle.at) < START_WITHIN
        && fleet.power_tasks.check(&SlotId::of(cycle)) == Some(Ok(()))
        && context.holders_named(&cycle.node).any(still_qualifies)
}

/// Whether a node that may be off has shown that it is on.
fn has_reported_since(fleet: &Fleet, cycle: &PowerCycle) -> bool {
    let state = fleet.states.get(&cycle.node);
    state.is_some_and(|state| state.status.is_some() && state.heard > cycle.until)
}

/// Whether an operator has taken the node, or it has long left the cluster.
fn is_no_longer_ours(fleet: &Fleet, cycle: &PowerCycle) -> bool {
    let is_deleted =
        !fleet.states.contains_key(&cycle.node) && !fleet.nodes.contains_key(&cycle.node);
    super::quarantine::is_by_operator(fleet, &cycle.node)
        || (is_deleted && fleet.now.since(cycle.at) > DELETED_NODE_TRIED_FOR)
}

fn next_action(fleet: &Fleet, cycle: &PowerCycle) -> Option<Action> {
    let until = cycle.until;
    match (cycle.state(), cycle.method) {
        (CycleState::Started, _) if cycle.by == fleet.power_tasks.leader => {
            let is_recorded = records::has_both_copies(fleet, cycle);
            Some(if is_recorded { Action::Cycle { at: cycle.at, until } } else { Action::Check })
        }
        (CycleState::Started, Method::Redfish) => Some(Action::TurnOn { until }),
        // The pause is the planner's and not the task's, so that a quarantine during it counts.
        (CycleState::MayBeOff, _) => {
            let tried =
                fleet.power_tasks.outcome(&SlotId::of(cycle)).unwrap_or(&cycle.outcome).since;
            let pause = tried.since(cycle.at).clamp(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
            // A try in the future means that the clock was set back.
            (fleet.now.abs_diff(tried) >= pause).then_some(Action::TurnOn { until })
        }
        _ => None,
    }
}
