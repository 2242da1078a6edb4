//! The GPU time that slots cost: a drained node's physical GPUs, from its grant until it leaves the
//! ledger. Time that it is set aside counts, up to an operator's quarantine.
//!
//! The ledger keeps one sum for each Rollout. A slot is added to it in the write that removes the
//! slot, so no restart loses a slot or counts one twice.

use std::collections::BTreeSet;

use super::fleet::Fleet;
use super::quarantine;
use crate::model::job_kind::JobKind;
use crate::model::ledger::{Ledger, Slot};

/// The node's physical GPUs, or 0 if nothing says how many it has.
pub fn gpus_of(fleet: &Fleet, name: &str) -> u64 {
    let status = fleet.states.get(name).and_then(|state| state.status.as_ref());
    let gpus = match fleet.nodes.get(name) {
        Some(node) => node.gpus.physical(&node.labels, status),
        None => status.and_then(|status| status.gpus).map(u64::from),
    };
    gpus.unwrap_or(0)
}

/// What a Rollout's slots in the ledger have cost so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct OpenSlots {
    pub gpus: u64,
    pub gpu_seconds: u64,
}

pub fn open_slots(fleet: &Fleet, rollout: &str) -> OpenSlots {
    let mut open = OpenSlots::default();
    for slot in running(&fleet.ledger).filter(|slot| slot.rollout == rollout) {
        open.gpus = open.gpus.saturating_add(gpus_of(fleet, &slot.node));
        open.gpu_seconds = open.gpu_seconds.saturating_add(gpu_seconds(fleet, slot));
    }
    open
}

/// Adds to the sums in `next` each slot that stops costing its Rollout with this write.
pub fn record(fleet: &Fleet, next: &mut Ledger) {
    let set_aside: BTreeSet<_> = next.set_aside.iter().map(|slot| slot.number).collect();
    next.gpu_time.stopped.retain(|number| set_aside.contains(number));
    // Older CRDs drop the sums. They would drop this too, and every plan would write it again.
    let has_sum = |slot: &Slot| fleet.ledger.gpu_time.seconds.contains_key(&slot.rollout);
    let quarantined = (next.set_aside.iter())
        .filter(|slot| has_sum(slot) && quarantine::is_by_operator(fleet, &slot.node));
    next.gpu_time.stopped.extend(quarantined.map(|slot| slot.number));

    let still_running: BTreeSet<_> = running(next).map(|slot| slot.number).collect();
    let ended = running(&fleet.ledger).filter(|slot| !still_running.contains(&slot.number));
    let mut costs: Vec<_> = ended.map(|slot| (&slot.rollout, gpu_seconds(fleet, slot))).collect();
    costs.retain(|(_, cost)| *cost > 0);
    // A grant starts its Rollout's sum, which shows from then on that the CRDs keep it.
    let is_granted = |slot: &&Slot| slot.number > fleet.ledger.last_grant && slot.drains;
    let granted = next.slots.iter().filter(is_granted);
    let with_gpus = granted.filter(|slot| gpus_of(fleet, &slot.node) > 0);
    costs.extend(with_gpus.map(|slot| (&slot.rollout, 0)));
    for (rollout, cost) in costs {
        let sum = next.gpu_time.seconds.entry(rollout.clone()).or_default();
        *sum = sum.saturating_add(cost);
    }
    // Only a Rollout has a status that reads its sum.
    (next.gpu_time.seconds)
        .retain(|name, _| JobKind::of(name) == JobKind::Rollout && !fleet.is_deleted(name));
}

/// The slots whose cost is still rising.
fn running(ledger: &Ledger) -> impl Iterator<Item = &Slot> {
    ledger.all().filter(|slot| slot.drains && !ledger.gpu_time.stopped.contains(&slot.number))
}

fn gpu_seconds(fleet: &Fleet, slot: &Slot) -> u64 {
    gpus_of(fleet, &slot.node).saturating_mul(fleet.now.since(slot.since).as_secs())
}
