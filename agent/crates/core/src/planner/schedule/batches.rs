//! Batches: which one a node joins, and how they fill, end and soak.

use std::collections::BTreeSet;

use super::canary_batch;
use super::new_faults::{faults, update_faults};
use crate::model::ledger::{Batch, Slot};
use crate::model::node_state::Status;
use crate::model::strategy::Strategy;
use crate::model::time::Moment;
use crate::planner::canaries;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::protocol::context::Context;
use crate::planner::protocol::ledger::Draft;
use crate::planner::urgency::{self, Urgency};
use crate::planner::validated::{CompartmentIndex, ValidRollout};
use crate::text::digest;

/// The nodes of a compartment that could go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backlog {
    Empty,
    Ordinary,
    /// Some have a version that a rollback has withdrawn.
    Rollback,
}

/// The batch of each compartment that has a strategy: the ledger's, or a first one after an edit.
/// The canaries of each Rollout that awaits a promotion are a batch too.
pub fn current(fleet: &Fleet) -> Vec<Batch> {
    let stored = &fleet.ledger.batches;
    // An invalid Rollout keeps its batches, so that a typo in an edit does not end a soak.
    let mut batches: Vec<_> =
        stored.iter().filter(|batch| fleet.invalid.contains_key(&batch.rollout)).cloned().collect();
    for (rollout, compartment, strategy) in strategies(fleet) {
        let edition = digest(&serde_json::json!([rollout.id(), strategy]).to_string());
        let is_current =
            |batch: &&Batch| rollout.owns_batch(compartment, batch) && batch.edition == edition;
        let mut batch = stored.iter().find(is_current).cloned().unwrap_or_else(|| {
            Batch::first(rollout.name(), rollout.compartment_name(compartment), edition, strategy)
        });
        if strategy.soak.is_some() {
            update_faults(&mut batch, fleet, rollout);
        }
        batches.push(batch);
    }
    batches
        .extend(fleet.rollouts.iter().filter_map(|rollout| canary_batch::current(fleet, rollout)));
    batches
}

/// The index of the batch that the node must join, if any. Until a promotion that is the canaries'.
pub fn position(
    fleet: &Fleet,
    batches: &[Batch],
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<usize> {
    if urgency::of(fleet, rollout, name, node) == Some(Urgency::NewNode) {
        return None;
    }
    if of_canaries(fleet, batches, rollout, name, node).is_some() {
        return batches.iter().position(|batch| canaries::is_batch_of(rollout, batch));
    }
    let compartment = rollout.compartment_of(&node.labels);
    batches.iter().position(|batch| rollout.owns_batch(compartment, batch))
}

/// The canaries' batch, if that is the one that the node must join.
pub fn of_canaries<'b>(
    fleet: &Fleet,
    batches: &'b [Batch],
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
) -> Option<&'b Batch> {
    canaries::batch(batches, rollout).filter(|_| urgency::of(fleet, rollout, name, node).is_none())
}

/// Ends the batch's soak now, if it is in one.
pub fn cut_soak_short(batch: &mut Batch, now: Moment) {
    batch.soak_ends = batch.soak_ends.map(|end| end.min(now));
}

/// Moves the `current` batches on, now that `draft` has only the slots that are left.
pub fn advance(
    context: &Context,
    current: &[Batch],
    draft: &mut Draft,
    backlog_of: impl Fn(&ValidRollout, CompartmentIndex) -> Backlog,
) {
    let fleet = context.fleet;
    let mut batches = current.to_vec();
    for (rollout, compartment, strategy) in strategies(fleet) {
        let Some(batch) = batches.iter_mut().find(|batch| rollout.owns_batch(compartment, batch))
        else {
            continue;
        };
        let backlog = backlog_of(rollout, compartment);
        let max_size = draft.limits().max_batch(rollout, compartment);
        let failed = context.holders().filter(|holder| holder.counts_against_failure_limit());
        let mut failed = failed.map(|holder| &holder.slot.node).chain(batch.faults.keys());
        batch.had_failure |= failed.any(|name| batch.members.contains_key(name));

        if batch.soak_ends.is_none() {
            let holding = nodes_of(rollout, &draft.ledger().slots);
            let set_aside = nodes_of(rollout, &draft.ledger().set_aside);
            // A node that was displaced has not tested the Rollout, so another takes its place.
            batch.members.retain(|name, _| {
                holding.contains(name)
                    || set_aside.contains(name)
                    || fleet.status_of(name).is_some_and(|status| rollout.is_done(status))
            });
            let has_holder = batch.members.keys().any(|name| holding.contains(name));
            if !has_holder && (batch.is_full(max_size) || backlog == Backlog::Empty) {
                batch.start_soak(strategy, fleet.now);
            }
        }
        if backlog == Backlog::Rollback {
            cut_soak_short(batch, fleet.now);
        }
        batch.start_next_if_soaked(strategy, max_size, fleet.now);
    }
    canary_batch::drop_displaced(context, &mut batches, &draft.ledger().slots);
    *draft.batches_mut() = batches;
}

/// Adds the node to its batch, if it has one, with the faults that it has before the job.
pub fn add_member(
    fleet: &Fleet,
    batches: &mut [Batch],
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
    status: &Status,
) {
    let index = position(fleet, batches, rollout, name, node);
    if let Some(batch) = index.and_then(|index| batches.get_mut(index)) {
        batch.members.insert(name.to_owned(), faults(node, status).collect());
    }
}

fn strategies(fleet: &Fleet) -> impl Iterator<Item = (&ValidRollout, CompartmentIndex, &Strategy)> {
    fleet.rollouts.iter().flat_map(|rollout| {
        let compartments = rollout.compartments();
        compartments.filter_map(move |index| Some((rollout, index, rollout.strategy(index)?)))
    })
}

fn nodes_of<'a>(rollout: &ValidRollout, slots: &'a [Slot]) -> BTreeSet<&'a String> {
    slots.iter().filter(|slot| slot.rollout == rollout.name()).map(|slot| &slot.node).collect()
}
