//! The ledger's next value: which slots leave it, which are set aside, and which are added.

use std::collections::BTreeSet;

use super::context::Context;
use super::holders::{Holder, Phase};
use super::limits::Limits;
use super::recovery::{self, Unlisted};
use super::service;
use crate::model::ledger::{Batch, Ledger, Slot};
use crate::planner::fleet::{Fleet, Node};
use crate::planner::{gpu_time, quarantine};

/// Releases the slots that have ended, and lets `schedule` fill the room. A ledger that has been
/// lost is only rebuilt, and nothing is granted until that write has been read back.
///
/// The slots numbered in `awaited` are not set aside yet, though their nodes are lost.
pub fn next<'a>(
    context: &Context<'a, '_>,
    awaited: &BTreeSet<u64>,
    schedule: impl FnOnce(&mut Draft<'a>),
) -> Ledger {
    let fleet = context.fleet;
    let mut ledger = recovery::rebuild(context).unwrap_or_else(|| {
        let ledger = release(context, awaited);
        let mut draft = Draft { fleet, limits: Limits::of_ledger(context, &ledger), ledger };
        schedule(&mut draft);
        draft.ledger
    });
    ledger.repair_limit.clone_from(&fleet.repair_limit);
    ledger.startup_taint.clone_from(&fleet.tainting.startup_key);
    ledger.alert_after = fleet.alert_after;
    ledger.holds.retain(|_, hold| fleet.now.0 < hold.until);
    ledger.forgotten.retain(|rollout, count| *count > 0 && !fleet.is_deleted(rollout));
    gpu_time::record(fleet, &mut ledger);
    record_terms(fleet, &mut ledger);
    record_labels(fleet, &mut ledger);
    ledger
}

/// The next ledger, while the schedule adds slots to it. Every slot in it is counted in `limits`.
pub struct Draft<'a> {
    fleet: &'a Fleet,
    ledger: Ledger,
    limits: Limits<'a>,
}

impl<'a> Draft<'a> {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn limits(&self) -> &Limits<'a> {
        &self.limits
    }

    pub fn batches_mut(&mut self) -> &mut Vec<Batch> {
        &mut self.ledger.batches
    }

    /// Adds a slot if the node has none and every limit has room for it, and says whether it did.
    #[must_use]
    pub fn grant(&mut self, rollout: &'a str, name: &'a str, node: &'a Node) -> bool {
        let has_slot = self.ledger.slots.iter().any(|slot| slot.is_for(name, &node.uid));
        if has_slot
            || self.limits.reached(&self.fleet.rollout_or_stand_in(rollout), name, node).is_some()
        {
            return false;
        }
        self.limits.count_new(rollout, name, node);
        let number = self.ledger.last_grant.saturating_add(1);
        self.ledger.last_grant = number;
        // A node that was set aside must still become what it was before its first slot.
        let earlier = self.ledger.set_aside.extract_if(.., |slot| slot.is_for(name, &node.uid));
        let before = earlier.last().map_or_else(|| Some(service::record(node)), |slot| slot.before);
        let slot = recovery::new_slot(self.fleet, number, rollout, name, node);
        self.ledger.slots.push(Slot { before, ..slot });
        true
    }

    /// Keeps room for a node during this plan, without granting it a slot.
    pub fn reserve(&mut self, rollout: &'a str, name: &'a str, node: &'a Node) {
        self.limits.count_new(rollout, name, node);
    }
}

/// The ledger without the slots that have ended.
///
/// A closed slot stays until its Node has been seen uncordoned, so that the next node is never
/// cordoned before this one is back. If its node is still out of service, it is set aside instead.
fn release(context: &Context, awaited: &BTreeSet<u64>) -> Ledger {
    let fleet = context.fleet;
    let mut ledger = Ledger { slots: Vec::new(), ..fleet.ledger.clone() };
    // A node that has registered again is unlisted for a moment, so that its new Node is cordoned.
    (ledger.set_aside)
        .retain(|slot| !has_recovered(fleet, slot) && fleet.registered_again(slot).is_none());
    ledger.set_aside.retain(|slot| !fleet.is_forgotten(slot));
    for slot in fleet.ledger.all().filter(|slot| fleet.is_forgotten(slot)) {
        *ledger.forgotten.entry(slot.rollout.clone()).or_default() += 1;
    }
    for slot in &mut ledger.set_aside {
        slot.rollout = fleet.failed_rollout(slot).to_owned();
    }
    ledger.set_aside.extend(Unlisted::all(context).filter_map(|node| node.set_aside(fleet)));
    for holder in context.holders() {
        let mut slot = Slot { rollout: holder.rollout_name.to_owned(), ..holder.slot.clone() };
        let is_uncordoned = holder.node.is_some_and(|node| node.cordon == node.cordon.released());
        match holder.phase {
            Phase::Closed if holder.is_out_of_service() => ledger.set_aside.push(slot),
            Phase::Closed if is_uncordoned => record_done(fleet, &mut ledger, holder),
            Phase::Lost(_) | Phase::Unreported if slot.leaving && !is_claimable(fleet, &slot) => {
                ledger.set_aside.push(slot);
            }
            _ => {
                // A Node or a NodeState that was deleted and made again takes over the slot.
                if let Some(node) = fleet.registered_again(&slot) {
                    slot.node_uid.clone_from(&node.uid);
                }
                if let Some((state, _)) = fleet.report(&slot.node, &slot.node_uid) {
                    slot.state_uid.clone_from(&state.uid);
                }
                ledger.slots.push(slot);
            }
        }
    }
    for holder in context.holders().filter(|holder| holder.may_be_set_aside()) {
        if !awaited.contains(&holder.slot.number) {
            set_aside_within_failure_limit(fleet, &mut ledger, holder);
        }
    }
    ledger
}

/// False once the number is closed, or the NodeState that it could be delivered to is gone.
fn is_claimable(fleet: &Fleet, slot: &Slot) -> bool {
    let state = fleet.states.get(&slot.node);
    state.is_some_and(|state| state.uid == slot.state_uid && state.spec.closed < slot.number)
}

/// Whether a node that is set aside is verified and back. A report counts only if the NodeState has
/// the number closed, since any other copy of it may be from before the node was set aside.
fn has_recovered(fleet: &Fleet, slot: &Slot) -> bool {
    let Some(node) = fleet.node_of(slot) else { return false };
    let Some((state, status)) = fleet.report(&slot.node, &slot.node_uid) else { return false };
    let rollout = fleet.rollout_or_stand_in(&slot.rollout);
    !status.under_way
        && state.spec.closed >= slot.number
        && service::why_not_back(fleet, &rollout, slot, node, status).is_none()
        && service::tool_under_our_cordon(fleet, &slot.node, node).is_none()
}

/// A node that an operator has quarantined needs no room under the limit, and takes none.
fn set_aside_within_failure_limit(fleet: &Fleet, ledger: &mut Ledger, holder: &Holder) {
    let set_aside = ledger.slots.iter().filter(|slot| slot.leaving).chain(&ledger.set_aside);
    let counts = |slot: &&Slot| {
        slot.rollout == holder.rollout_name && !quarantine::is_by_operator(fleet, &slot.node)
    };
    let used = set_aside.filter(counts).count();
    if (holder.is_quarantined || used < holder.rollout.spec.failure_limit as usize)
        && let Some(slot) = ledger.slots.iter_mut().find(|slot| slot.number == holder.slot.number)
    {
        slot.leaving = true;
    }
}

/// A slot that was never claimed says nothing about how long a job takes, or whether nodes survive it.
fn record_done(fleet: &Fleet, ledger: &mut Ledger, holder: &Holder) {
    if holder.status.is_some_and(|status| status.claim == holder.slot.number) {
        let packages = holder.rollout.spec.packages.iter().map(|package| package.name.to_string());
        let held = fleet.now.since(holder.slot.since);
        ledger.record_timing(holder.rollout_name, packages.collect(), held);
        if let Some(forgotten) = ledger.forgotten.get_mut(holder.rollout_name) {
            *forgotten = forgotten.saturating_sub(1);
        }
    }
}

/// Keeps the terms of each Rollout that has a slot, so that they outlast its deletion.
fn record_terms(fleet: &Fleet, ledger: &mut Ledger) {
    let rollouts: BTreeSet<_> = ledger.all().map(|slot| &slot.rollout).collect();
    let terms =
        rollouts.into_iter().map(|name| (name.clone(), fleet.rollout_or_stand_in(name).terms()));
    ledger.terms = terms.collect();
}

/// When a new selector or domain reads a label, adds that label to the slots that are already held.
fn record_labels(fleet: &Fleet, ledger: &mut Ledger) {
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
