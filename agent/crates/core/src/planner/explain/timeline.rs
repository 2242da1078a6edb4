//! When each node held a slot for one Rollout, laid out in lanes that do not overlap.

use crate::model::time::Moment;
use crate::planner::fleet::Fleet;

pub struct Timeline<'a> {
    pub from: Moment,
    pub to: Moment,
    /// As many as the most slots that were held at once.
    pub lanes: Vec<Vec<Span<'a>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span<'a> {
    pub node: &'a str,
    pub from: Moment,
    /// The present, for a slot that is still held.
    pub to: Moment,
    pub end: End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    StillHeld,
    Released,
    SetAside,
}

/// `None` if no slot of the picked nodes is on record. A NodeState keeps only its latest few.
pub fn of<'a>(
    fleet: &'a Fleet,
    rollout: &str,
    picks: impl Fn(&str) -> bool,
) -> Option<Timeline<'a>> {
    let mut spans = Vec::new();
    for (node, state) in &fleet.states {
        for slot in state.spec.past_slots.iter().filter(|slot| slot.rollout == rollout) {
            let end = if slot.set_aside { End::SetAside } else { End::Released };
            spans.push(Span { node, from: slot.from, to: slot.to.max(slot.from), end });
        }
    }
    for slot in fleet.ledger.slots.iter().filter(|slot| slot.rollout == rollout) {
        // A slot is closed on the NodeState before it leaves the ledger, and so is briefly in both.
        let state = fleet.states.get(&slot.node);
        if state.is_none_or(|state| state.spec.closed < slot.number) {
            let to = fleet.now.max(slot.since);
            spans.push(Span { node: &slot.node, from: slot.since, to, end: End::StillHeld });
        }
    }
    spans.retain(|span| picks(span.node));
    spans.sort_by_key(|span| (span.from, span.to));
    let (from, to) = (spans.first()?.from, spans.iter().map(|span| span.to).max()?);

    let mut lanes: Vec<Vec<Span>> = Vec::new();
    for span in spans {
        let is_free = |last: &Span| last.end != End::StillHeld && last.to <= span.from;
        match lanes.iter_mut().find(|lane| lane.last().is_some_and(is_free)) {
            Some(lane) => lane.push(span),
            None => lanes.push(vec![span]),
        }
    }
    Some(Timeline { from, to, lanes })
}
