//! Reads the two copies of each power cycle's record as one, and counts them against `maxPerHour`.

use std::time::Duration;

use crate::model::ledger::Slot;
use crate::model::power_cycle::{CycleState, PowerCycle};
use crate::model::time::Moment;
use crate::planner::fleet::{Fleet, State};

const HOUR: Duration = Duration::from_hours(1);

/// The records that the ledger should have. Those that it has lost come back from the NodeStates.
pub fn all(fleet: &Fleet) -> Vec<PowerCycle> {
    let mut cycles = fleet.ledger.power_cycles.recent.clone();
    // Without a config nothing could be done about a lost record, so the nodes are not searched.
    if fleet.power.is_some() {
        for copy in fleet.states.values().filter_map(|state| state.spec.power_cycle.as_deref()) {
            match cycles.iter_mut().find(|cycle| cycle.is_copy_of(copy)) {
                Some(cycle) => cycle.merge(copy),
                None if is_needed(fleet, copy) => cycles.push(copy.clone()),
                None => {}
            }
        }
    }
    cycles.retain(|cycle| is_needed(fleet, cycle));
    cycles
}

fn is_needed(fleet: &Fleet, cycle: &PowerCycle) -> bool {
    !cycle.has_ended()
        || fleet.now.since(cycle.outcome.since) < HOUR
        || fleet.ledger.all().any(|slot| cycle.is_for(&slot.node, slot.number))
}

/// The power cycle that the slot has had, by either copy.
pub fn of_slot(fleet: &Fleet, slot: &Slot) -> Option<PowerCycle> {
    let copies = fleet.ledger.power_cycles.recent.iter().chain(on_state(fleet, &slot.node));
    let copies = copies.filter(|cycle| cycle.is_for(&slot.node, slot.number));
    copies.max_by_key(|cycle| &cycle.outcome).cloned()
}

fn on_state<'a>(fleet: &'a Fleet, node: &str) -> Option<&'a PowerCycle> {
    fleet.states.get(node)?.spec.power_cycle.as_deref()
}

/// Whether the ledger and the NodeState have both been read with this record in them.
pub fn has_both_copies(fleet: &Fleet, cycle: &PowerCycle) -> bool {
    fleet.ledger.power_cycles.recent.contains(cycle) && on_state(fleet, &cycle.node) == Some(cycle)
}

/// The record that a NodeState should carry: its node's latest. If a lost ledger has let two leaders
/// each record a power cycle for one slot, the first to reach the NodeState stays.
pub fn copy_for(fleet: &Fleet, name: &str, state: &State) -> Option<Box<PowerCycle>> {
    let mut latest = state.spec.power_cycle.clone();
    for cycle in fleet.ledger.power_cycles.recent.iter().filter(|cycle| cycle.node == name) {
        match &mut latest {
            Some(copy) if copy.is_copy_of(cycle) => copy.merge(cycle),
            Some(copy) if copy.grant >= cycle.grant => {}
            _ => latest = Some(cycle.clone().into()),
        }
    }
    latest
}

/// When each power cycle that counts against `maxPerHour` stops counting.
fn counted_until(now: Moment, cycles: &[PowerCycle]) -> impl Iterator<Item = Moment> {
    let has_touched_power = |cycle: &&PowerCycle| {
        !matches!(cycle.state(), CycleState::Cancelled | CycleState::Unreachable)
    };
    let ends = cycles.iter().filter(has_touched_power).map(|cycle| cycle.at.plus(HOUR));
    ends.filter(move |end| now < *end)
}

pub fn fills_limit(fleet: &Fleet, cycles: &[PowerCycle]) -> bool {
    let counted = counted_until(fleet.now, cycles).count();
    fleet.power.as_ref().is_some_and(|settings| counted >= settings.max_per_hour.get())
}

/// Whether the last hour has had `maxPerHour` power cycles.
pub fn is_at_limit(fleet: &Fleet) -> bool {
    fills_limit(fleet, &fleet.ledger.power_cycles.recent)
}

/// When the oldest power cycle stops counting against `maxPerHour`.
pub fn room_at(fleet: &Fleet) -> Option<Moment> {
    counted_until(fleet.now, &fleet.ledger.power_cycles.recent).min()
}
