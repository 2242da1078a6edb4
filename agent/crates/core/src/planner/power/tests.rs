//! Power cycles at moments too brief, or too far apart, for a test with real processes.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde_json::json;

use super::START_WITHIN;
use super::settings::{ByName, Control, Settings};
use super::tasks::{Action, SlotId, Tasks};
use crate::model::author::Author;
use crate::model::power_cycle::{Blocked, CycleState, Outcome};
use crate::model::time::Moment;
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::protocol::edits;
use crate::planner::protocol::recovery::new_slot;
use crate::planner::{Write, plan};

const HOUR: Duration = Duration::from_hours(1);

/// Each node has hung in its reboot for two hours, and one may be power-cycled in an hour.
fn hung(names: &[&str]) -> Fleet {
    let nodes = ByName([("*".into(), Control::Redfish { has_fixed_url: false })].into());
    let mut fleet = Fleet {
        power: Some(Settings { max_per_hour: NonZeroUsize::MIN, min_silence: HOUR, nodes }.into()),
        power_tasks: Tasks::new("first".into()),
        ..Fleet::default()
    };
    for (name, number) in names.iter().zip(1..) {
        let status = json!({
            "nodeUid": name, "claim": number, "underWay": true, "bootId": "1", "waitingCode": "daemon_stopped",
            "job": {
                "rollout": "r", "state": "running", "stage": "interrupt", "drains": true,
                "holdsIfKilled": false, "rebootAskedIn": "1",
            },
        });
        let status = Some(serde_json::from_value(status).unwrap());
        let node = Node { uid: (*name).into(), ..Node::default() };
        fleet.states.insert((*name).into(), State { status, ..State::default() });
        fleet.ledger.slots.push(new_slot(&fleet, number, "r", name, &node));
        fleet.ledger.last_grant = number;
        fleet.nodes.insert((*name).into(), node);
    }
    fleet.now = Moment::default().plus(2 * HOUR);
    fleet
}

/// Plans once and lands the writes. Every check passes at once, and the other actions are returned.
fn step(fleet: &mut Fleet) -> Vec<(SlotId, Action)> {
    let orders = plan(fleet).orders;
    for write in orders.writes {
        match write {
            Write::Ledger(ledger) => fleet.ledger = *ledger,
            Write::Spec { node, spec } => fleet.states.get_mut(&node).unwrap().spec = *spec,
            _ => {}
        }
    }
    let mut started = fleet.power_tasks.start(orders.power);
    for (slot, _) in started.extract_if(.., |(_, action)| *action == Action::Check) {
        fleet.power_tasks.checked(&slot, Ok(()));
    }
    started
}

fn steps(fleet: &mut Fleet, count: usize) -> Vec<(SlotId, Action)> {
    (0..count).flat_map(|_| step(fleet)).collect()
}

fn states(fleet: &Fleet) -> Vec<(&str, CycleState)> {
    fleet.ledger.power_cycles.recent.iter().map(|cycle| (&*cycle.node, cycle.state())).collect()
}

/// The next plan would turn the node off.
fn with_both_copies() -> Fleet {
    let mut fleet = hung(&["a"]);
    assert_eq!(steps(&mut fleet, 3), []);
    assert!(matches!(step(&mut fleet.clone())[..], [(_, Action::Cycle { .. })]));
    fleet
}

fn end_cycle(fleet: &mut Fleet, state: CycleState) {
    let [(slot, Action::Cycle { .. })] = &steps(fleet, 6)[..] else { panic!() };
    fleet.power_tasks.ended(slot.clone(), Outcome::new(state, fleet.now, ""));
}

#[test]
fn either_copy_alone_turns_no_node_off() {
    let (mut no_ledger, mut no_state) = (with_both_copies(), with_both_copies());
    no_ledger.ledger.power_cycles.recent.clear();
    no_state.states.get_mut("a").unwrap().spec.power_cycle = None;
    assert_eq!([step(&mut no_ledger), step(&mut no_state)], [[], []]);
}

#[test]
fn a_leader_that_is_late_or_sees_the_node_return_cancels() {
    let (mut late, mut returned) = (with_both_copies(), with_both_copies());
    late.now = late.now.plus(START_WITHIN);
    returned.states.get_mut("a").unwrap().heard = returned.now;
    for mut fleet in [late, returned] {
        assert_eq!(steps(&mut fleet, 3), []);
        fleet.now = fleet.now.plus(2 * HOUR);
        assert_eq!(steps(&mut fleet, 6), []);
        assert_eq!(states(&fleet), [("a", CycleState::Cancelled)]);
    }
}

#[test]
fn a_report_from_the_next_boot_shows_that_the_reboot_worked() {
    let mut fleet = hung(&["a"]);
    fleet.states.get_mut("a").unwrap().status.as_mut().unwrap().boot_id = "2".into();
    assert_eq!(steps(&mut fleet, 6), []);
    assert_eq!(fleet.ledger.power_cycles.blocked["a"], Blocked::NoRebootAsked);
}

#[test]
fn another_leader_only_turns_the_node_on() {
    let mut fleet = Fleet { power_tasks: Tasks::new("second".into()), ..with_both_copies() };
    assert!(matches!(steps(&mut fleet, 6)[..], [(_, Action::TurnOn { .. })]));
}

#[test]
fn the_next_node_has_its_turn_an_hour_later() {
    let mut fleet = hung(&["a", "b"]);
    end_cycle(&mut fleet, CycleState::Done);
    fleet.now = fleet.now.plus(Duration::from_secs(3599));
    assert_eq!(steps(&mut fleet, 6), []);
    fleet.now = fleet.now.plus(Duration::from_secs(1));
    end_cycle(&mut fleet, CycleState::Done);
    step(&mut fleet);
    assert_eq!(states(&fleet), [("a", CycleState::Done), ("b", CycleState::Done)]);
}

#[test]
fn tries_at_turning_on_slow_down_and_end_with_a_quarantine() {
    let mut fleet = hung(&["a"]);
    end_cycle(&mut fleet, CycleState::MayBeOff);
    let mut pauses = Vec::new();
    for attempt in 0..10 {
        let (seconds, slot) =
            (1..=600).find_map(|seconds| Some((seconds, tick(&mut fleet)?))).unwrap();
        pauses.push(seconds);
        let outcome = Outcome::new(CycleState::MayBeOff, fleet.now, format!("cause {attempt}"));
        fleet.power_tasks.ended(slot, outcome);
    }
    assert_eq!(pauses, [5, 5, 10, 20, 40, 80, 160, 320, 600, 600]);

    // The quarantine comes during a pause.
    assert_eq!(tick(&mut fleet), None);
    let decisions = edits::quarantine(&fleet, "a", Author { by: "ops".into(), note: None });
    fleet.states.get_mut("a").unwrap().spec.quarantine = decisions.unwrap();
    assert_eq!((0..700).find_map(|_| tick(&mut fleet)), None);
    let outcome = &fleet.ledger.power_cycles.recent[0].outcome;
    assert_eq!(outcome.state, CycleState::Unconfirmed);
    assert_eq!(outcome.cause, "it may still be off, since cause 9");
}

/// Lets a second pass, and returns the slot whose node is then to be turned on.
fn tick(fleet: &mut Fleet) -> Option<SlotId> {
    fleet.now = fleet.now.plus(Duration::from_secs(1));
    let (slot, action) = step(fleet).pop()?;
    assert!(matches!(action, Action::TurnOn { .. }));
    Some(slot)
}

#[test]
fn a_lost_node_keeps_its_power_until_it_has_been_silent_for_the_configs_minimum() {
    let mut fleet = hung(&["a"]);
    fleet.now = Moment::default().plus(Duration::from_mins(59));
    assert_eq!(steps(&mut fleet, 6), []);
    assert_eq!(fleet.ledger.power_cycles.blocked["a"], Blocked::TooSoon);
    fleet.now = Moment::default().plus(HOUR);
    end_cycle(&mut fleet, CycleState::Done);
}
