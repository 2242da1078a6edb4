//! The next ledger: what leaves it, what is set aside, and what it must remember.

use std::collections::BTreeSet;

use super::fleet::{Fleet, Node, State};
use super::grants::{self, Refusals};
use super::holders::{Holder, Phase};
use super::limits::Limits;
use super::queue::Queue;
use super::situation::Situation;
use super::{batches, eligibility, timings};
use crate::model::job_kind::JobKind;
use crate::model::ledger::{Ledger, Slot};

pub fn next<'a>(
    situation: &Situation<'a, '_>,
    queue: &Queue,
    explains: bool,
) -> (Ledger, Refusals<'a>) {
    let fleet = situation.fleet;
    let (mut ledger, refusals) = if let Some(rebuilt) = rebuild(situation) {
        (rebuilt, Refusals::new())
    } else {
        let mut ledger = release(situation);
        if !situation.batches.is_empty() || !ledger.batches.is_empty() {
            let limits = Limits::empty(situation);
            batches::advance(situation, queue, &mut ledger, |policy, part| {
                limits.ceiling(policy, part)
            });
        }
        let refusals = grants::grant(situation, queue, &mut ledger, explains);
        (ledger, refusals)
    };
    remember(fleet, &mut ledger);
    (ledger, refusals)
}

/// Keeps what the slots are judged by: their Rollouts' terms, and the labels that limits read.
fn remember(fleet: &Fleet, ledger: &mut Ledger) {
    let rollouts: BTreeSet<_> = ledger.all().map(|slot| &slot.rollout).collect();
    let terms =
        rollouts.into_iter().map(|it| (it.clone(), fleet.policy_or_departed(it).terms())).collect();
    ledger.terms = terms;
    ledger.repair_limit.clone_from(&fleet.repair_limit);
    ledger.holds.retain(|_, hold| fleet.now.0 < hold.until);
    let keys = if ledger.slots.is_empty() { BTreeSet::new() } else { fleet.label_keys() };
    for key in keys.iter().filter(|key| !ledger.label_keys.contains(**key)) {
        for slot in &mut ledger.slots {
            if let Some(value) = fleet.node_of(slot).and_then(|node| node.labels.get(*key)) {
                slot.labels.entry((*key).to_owned()).or_insert_with(|| value.clone());
            }
        }
    }
    ledger.label_keys = keys.into_iter().map(String::from).collect();
}

fn release(situation: &Situation) -> Ledger {
    let Situation { fleet, holders, .. } = situation;
    let mut ledger = Ledger { slots: Vec::new(), ..fleet.ledger.clone() };
    ledger.set_aside.retain(|slot| !has_recovered(fleet, slot));
    for holder in holders {
        let mut slot = Slot { rollout: holder.rollout.to_owned(), ..holder.slot.clone() };
        let is_clean = holder.node.is_some_and(|node| node.marks == node.marks.released());
        let state = fleet.states.get(&slot.node).filter(|state| state.uid == slot.state_uid);
        match holder.phase {
            Phase::Closed if holder.is_out_of_service() => ledger.set_aside.push(slot),
            Phase::Closed if is_clean => {
                if holder.status.is_some_and(|it| it.claim == slot.number) {
                    timings::record(&mut ledger, &holder.policy, fleet.now.since(slot.since));
                }
            }
            // With no NodeState to close the number on, there is none to deliver it to either.
            Phase::Lost(_) | Phase::Unheard
                if slot.leaving && state.is_none_or(|it| it.spec.closed >= slot.number) =>
            {
                ledger.set_aside.push(slot);
            }
            _ => {
                if let Some((state, _)) = fleet.report(&slot.node, &slot.node_uid) {
                    slot.state_uid.clone_from(&state.uid);
                }
                ledger.slots.push(slot);
            }
        }
    }
    for holder in holders.iter().filter(|it| it.has_failed() && !it.slot.leaving) {
        set_aside_if_allowed(&mut ledger, holder);
    }
    ledger
}

/// A number that the ledger has not reached means that it was deleted or restored from a backup, or
/// that our copy is old. In the last case this write fails, as it should.
fn rebuild(situation: &Situation) -> Option<Ledger> {
    let fleet = situation.fleet;
    let highest = situation.census.highest_number(fleet);
    if highest <= fleet.ledger.last_grant {
        return None;
    }
    let mut ledger = Ledger { last_grant: highest, ..fleet.ledger.clone() };
    for (name, node) in &fleet.nodes {
        let Some(state) = fleet.states.get(name).filter(|it| it.spec.node_uid == node.uid) else {
            continue;
        };
        let slot = |number, rollout| new_slot(fleet, (name, node, state), number, rollout);
        let unfinished =
            state.status.as_ref().filter(|it| it.under_way && it.claim > fleet.ledger.last_grant);
        match (
            state.spec.open_grant(),
            unfinished.and_then(|it| Some((it.claim, it.job.as_ref()?))),
        ) {
            (Some(grant), _) if grant.number > fleet.ledger.last_grant => {
                ledger.slots.push(slot(grant.number, &grant.rollout));
            }
            (None, Some((claim, job))) => ledger.set_aside.push(slot(claim, &job.rollout)),
            _ => {}
        }
    }
    Some(ledger)
}

pub fn new_slot(
    fleet: &Fleet,
    (name, node, state): (&str, &Node, &State),
    number: u64,
    rollout: &str,
) -> Slot {
    Slot {
        number,
        rollout: rollout.to_owned(),
        node: name.to_owned(),
        node_uid: node.uid.clone(),
        state_uid: state.uid.clone(),
        labels: fleet
            .label_keys()
            .into_iter()
            .filter_map(|key| node.labels.get_key_value(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        since: fleet.now,
        drains: JobKind::of(rollout).is_requested_by_node()
            || state.status.as_ref().and_then(|it| it.job.as_ref()).is_some_and(|job| job.drains),
        leaving: false,
    }
}

/// The report must be from after the setting aside.
fn has_recovered(fleet: &Fleet, slot: &Slot) -> bool {
    fleet.node_of(slot).is_some_and(|node| {
        eligibility::still_down(&fleet.policy_or_departed(&slot.rollout), node).is_none()
    }) && fleet.report(&slot.node, &slot.node_uid).is_some_and(|(state, status)| {
        !status.under_way && (state.spec.closed >= slot.number || state.uid != slot.state_uid)
    })
}

fn set_aside_if_allowed(ledger: &mut Ledger, holder: &Holder) {
    let leaving = ledger.slots.iter().filter(|slot| slot.leaving);
    let used =
        leaving.chain(&ledger.set_aside).filter(|slot| slot.rollout == holder.rollout).count();
    if used < holder.policy.spec.failure_limit as usize
        && let Some(slot) = ledger.slots.iter_mut().find(|slot| slot.number == holder.slot.number)
    {
        slot.leaving = true;
    }
}
