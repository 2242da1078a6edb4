//! When a slot that has not been claimed is taken back.

use std::time::Duration;

use super::batches;
use super::stops::{Start, Stops};
use crate::model::ledger::Batch;
use crate::model::node_state::{JobState, Status};
use crate::planner::fleet::{Fleet, Node};
use crate::planner::protocol::context::Context;
use crate::planner::protocol::holders::Holder;
use crate::planner::reason::Displacement;
use crate::planner::{canaries, eligibility};

/// Why the holder is to lose its slot, and how long it must then wait for another.
pub fn of(
    context: &Context,
    stops: &Stops,
    batches: &[Batch],
    holder: &Holder,
) -> Option<(Displacement, Duration)> {
    let (fleet, rollout) = (context.fleet, &*holder.rollout);
    let (node, status) = (holder.node?, holder.status?);
    let mut windows = context.windows_of(holder);
    let cause =
        if let Some(reason) = eligibility::before_claim(fleet, rollout, &holder.slot.node, node) {
            Displacement::Refused(reason)
        } else if let Some(stop) = stops.of(rollout, Start::of(status)) {
            Displacement::Refused(stop.reason(rollout.name()))
        } else if rollout.calls_off_job(status) {
            Displacement::RolledBack
        } else if let Some((budget, _)) = windows.find(|(_, opening)| opening.opens().is_some()) {
            Displacement::WindowClosed { budget: budget.name.clone() }
        } else if let Some(cause) = lost_place(fleet, batches, holder, node, status) {
            cause
        } else if !needs_slot(holder, node, status) {
            Displacement::NoLongerNeeded
        } else {
            // Only a node that has wasted its slot has to wait before it gets another.
            return Some((timeout(fleet, holder, status)?, rollout.spec.drain.retry_after.get()));
        };
    Some((cause, Duration::ZERO))
}

/// Why a holder that has not begun has no place in its batch: an edit has started the batches afresh,
/// which a slot from before it must not skip, or the holder is no longer fit to be a canary.
fn lost_place(
    fleet: &Fleet,
    batches: &[Batch],
    holder: &Holder,
    node: &Node,
    status: &Status,
) -> Option<Displacement> {
    if status.under_way {
        return None;
    }
    let (rollout, name) = (&*holder.rollout, &holder.slot.node);
    let is_member =
        |batch: &Batch| batch.rollout == rollout.name() && batch.members.contains_key(name);
    match batches::of_canaries(fleet, batches, rollout, name, node) {
        Some(batch) if !is_member(batch) => Some(Displacement::BatchesRestarted),
        Some(batch) => (!canaries::admits(fleet, rollout, batch, name, node))
            .then_some(Displacement::UnfitCanary),
        None => {
            let needs_batch = batches::position(fleet, batches, rollout, name, node).is_some();
            (needs_batch && !batches.iter().any(is_member))
                .then_some(Displacement::BatchesRestarted)
        }
    }
}

fn needs_slot(holder: &Holder, node: &Node, status: &Status) -> bool {
    let has_job = status
        .job
        .as_ref()
        .is_some_and(|job| job.rollout == holder.rollout_name && job.state != JobState::Failed);
    if status.under_way {
        has_job
    } else {
        (has_job && holder.rollout.selects(&node.labels))
            || status.requested() == Some(holder.rollout_name)
    }
}

/// The drain is timed from the grant. The claim is timed from the end of the drain, and not while the
/// controller could not have heard it.
fn timeout(fleet: &Fleet, holder: &Holder, status: &Status) -> Option<Displacement> {
    let grant = holder.open_grant().filter(|grant| grant.number == holder.slot.number)?;
    if holder.drains() && (!grant.drained || status.drains_itself) {
        let limit = holder.rollout.spec.drain.timeout?.get();
        (fleet.now.since(holder.slot.since) > limit)
            .then(|| Displacement::DrainTimedOut { limit, progress: holder.drained().cloned() })
    } else {
        let limit = fleet.claim_within;
        (fleet.now.since(grant.since.max(fleet.awake_since)) > limit)
            .then(|| Displacement::ClaimTimedOut { limit, progress: holder.drained().cloned() })
    }
}
