//! Who leaves and joins the canaries, apart from the nodes that are granted a slot as one.

use super::new_faults;
use crate::model::ledger::{Batch, Slot};
use crate::model::node_state::JobState;
use crate::model::strategy::Strategy;
use crate::planner::fleet::Fleet;
use crate::planner::protocol::context::Context;
use crate::planner::protocol::holders::{Holder, Phase};
use crate::planner::validated::ValidRollout;
use crate::planner::{canaries, eligibility, quarantine, urgency};

/// The ledger's batch of canaries, or a new one after an edit of the packages. `None` unless the
/// Rollout awaits a promotion.
pub fn current(fleet: &Fleet, rollout: &ValidRollout) -> Option<Batch> {
    let canary = rollout.spec.canary.as_ref().filter(|_| rollout.awaits_promotion())?;
    let edition = rollout.revision().id();
    let strategy = Strategy::fixed(canary.most());
    let stored = canaries::batch(&fleet.ledger.batches, rollout);
    let mut batch = stored.filter(|batch| batch.edition == edition).cloned().unwrap_or_else(|| {
        Batch::first(rollout.name(), Some(canaries::COMPARTMENT), edition, &strategy)
    });
    batch.size = canary.most().get();
    batch.members.retain(|name, _| !is_replaced(fleet, rollout, name));
    for slot in fleet.ledger.all().filter(|slot| recovers(fleet, rollout, slot)) {
        if let Some((node, (_, status))) =
            fleet.node_of(slot).zip(fleet.report(&slot.node, &slot.node_uid))
        {
            let known = || new_faults::faults(node, status).collect();
            batch.members.entry(slot.node.clone()).or_insert_with(known);
        }
    }
    new_faults::update_faults(&mut batch, fleet, rollout);
    Some(batch)
}

/// Frees the place of each canary whose slot leaves the ledger unclaimed. Only that write shows for
/// certain that the node has not begun, since a copy of its NodeState may be old.
pub fn drop_displaced(context: &Context, batches: &mut [Batch], remaining: &[Slot]) {
    let was_displaced = |holder: &&Holder| {
        // A canary that was set aside may finish its job before it claims a second slot.
        let has_not_run =
            |status| !holder.rollout.is_done(status) && status.claim < holder.slot.number;
        holder.phase == Phase::Closed
            && holder.status.is_some_and(has_not_run)
            && !holder.is_out_of_service()
            && !remaining.iter().any(|slot| slot.number == holder.slot.number)
    };
    for holder in context.holders().filter(was_displaced) {
        for batch in
            batches.iter_mut().filter(|batch| canaries::is_batch_of(&holder.rollout, batch))
        {
            batch.members.remove(&holder.slot.node);
        }
    }
}

/// Whether a canary will show nothing more, because it is gone or an operator has given up on it.
fn is_replaced(fleet: &Fleet, rollout: &ValidRollout, name: &str) -> bool {
    if fleet.ledger.slots.iter().any(|slot| slot.node == name) {
        return false;
    }
    let Some(node) = fleet.nodes.get(name) else {
        return !fleet.ledger.set_aside.iter().any(|slot| slot.node == name);
    };
    quarantine::is_by_operator(fleet, name)
        || eligibility::is_ignored(node)
        || !rollout.selects(&node.labels)
}

/// Whether the slot's node failed on earlier packages, and takes these to recover. It cannot wait for
/// a promotion, since its failure may halt the Rollout. So it counts as one of the canaries.
fn recovers(fleet: &Fleet, rollout: &ValidRollout, slot: &Slot) -> bool {
    let Some(node) = fleet.node_of(slot) else { return false };
    let job =
        fleet.report(&slot.node, &slot.node_uid).and_then(|(_, status)| status.job_under_way());
    job.is_some_and(|job| {
        job.rollout == rollout.name() && (job.state == JobState::Failed || rollout.is_current(job))
    }) && urgency::of(fleet, rollout, &slot.node, node).is_none()
        && !is_replaced(fleet, rollout, &slot.node)
}
