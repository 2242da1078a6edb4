//! What the cluster's objects record of one node's past. The node's own history has more.

use std::cmp::Reverse;

use crate::health::faults::fault;
use crate::model::fault_summary::FaultSummary;
use crate::model::node_state::Spec;
use crate::model::quarantine::{Decision, Source};
use crate::model::time::Moment;
use crate::planner::fleet::Fleet;
use crate::planner::quarantine;
use crate::text::brief;

pub struct Entry {
    pub at: Moment,
    pub kind: Kind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Slot,
    Fault,
    Driver,
    Quarantine,
    Hold,
    PowerCycle,
    SelfTest,
}

impl Kind {
    fn at(self, at: Moment, message: String) -> Entry {
        Entry { at, kind: self, message }
    }
}

/// The latest first. `faults` is apart, since a [`Fleet`] does not keep it.
pub fn of(fleet: &Fleet, name: &str, faults: Option<&FaultSummary>) -> Vec<Entry> {
    let state = fleet.states.get(name);
    let mut entries = Vec::new();
    for slot in fleet.ledger.slots.iter().filter(|slot| slot.node == name) {
        entries.push(Kind::Slot.at(slot.since, format!("was granted a slot for {}", slot.rollout)));
    }
    entries.extend(state.into_iter().flat_map(|state| of_spec(&state.spec)));
    entries.extend(faults.into_iter().flat_map(of_faults));
    let decisions = quarantine::decisions(fleet, name);
    entries
        .extend(Source::ALL.iter().filter_map(|source| decisions.latest(*source)).map(of_decision));
    if let Some(last) =
        state.and_then(|state| state.status.as_ref()?.self_test.as_ref()?.last.as_ref())
    {
        entries.push(Kind::SelfTest.at(last.at, format!("result: {}", last.report.result)));
    }
    // A hold does not record when it was set, so it is listed at its end.
    if let Some(hold) = fleet.nodes.get(name).and_then(|node| fleet.hold_on(name, node)) {
        let message = format!("the hold by {} will end: {}", hold.by, hold.reason);
        entries.push(Kind::Hold.at(Moment(hold.until), message));
    }
    entries.sort_by_key(|entry| Reverse(entry.at));
    entries
}

fn of_spec(spec: &Spec) -> impl Iterator<Item = Entry> {
    let slots = spec.past_slots.iter().map(|slot| {
        let ended = if slot.set_aside { "was set aside from" } else { "gave back" };
        let held = brief(slot.to.since(slot.from));
        Kind::Slot.at(slot.to, format!("{ended} its slot for {}, after {held}", slot.rollout))
    });
    let displaced = spec.displaced.iter().map(|displaced| {
        Kind::Slot.at(displaced.at, format!("lost its slot: {}", displaced.reason))
    });
    let cycle =
        spec.power_cycle.iter().map(|cycle| Kind::PowerCycle.at(cycle.at, cycle.to_string()));
    slots.chain(displaced).chain(cycle)
}

fn of_faults(summary: &FaultSummary) -> Vec<Entry> {
    let mut entries = Vec::new();
    for entry in &summary.entries {
        let name = fault::name(&entry.check, entry.code);
        let device =
            entry.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
        let first = (!entry.latest.contains(&entry.first_seen)).then_some(&entry.first_seen);
        for began in first.into_iter().chain(&entry.latest) {
            entries
                .push(Kind::Fault.at(*began, format!("{name}{device} began ({})", entry.severity)));
        }
        entries
            .extend(entry.ended_at.map(|at| Kind::Fault.at(at, format!("{name}{device} ended"))));
    }
    for driver in &summary.former_drivers {
        entries.push(Kind::Driver.at(driver.until, format!("{} was replaced", driver.version)));
    }
    entries
}

fn of_decision(decision: &Decision) -> Entry {
    let Decision { quarantined, reason, by, at, .. } = decision;
    let verb = if *quarantined { "quarantined" } else { "released" };
    let separator = if reason.is_empty() { "" } else { ": " };
    Kind::Quarantine.at(Moment(*at), format!("{verb} by {by}{separator}{reason}"))
}
