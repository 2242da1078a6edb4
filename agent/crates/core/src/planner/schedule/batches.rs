//! Batches: how they fill, end and soak, and which new faults count against them.

use std::collections::BTreeSet;

use crate::model::finding::{Severity, Verdict};
use crate::model::ledger::{Batch, NodeFault, Slot};
use crate::model::node_state::Status;
use crate::model::strategy::Strategy;
use crate::planner::eligibility;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::protocol::context::Context;
use crate::planner::protocol::ledger::Draft;
use crate::planner::quarantine;
use crate::planner::validated::{CompartmentIndex, ValidRollout};
use crate::text::digest;

/// The batch of each compartment that has a strategy: the ledger's, or a first one after an edit.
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
}

/// Moves the `current` batches on, now that `draft` has only the slots that are left. `has_more`
/// says whether a compartment still has a node that could go.
pub fn advance(
    context: &Context,
    current: &[Batch],
    draft: &mut Draft,
    has_more: impl Fn(&ValidRollout, CompartmentIndex) -> bool,
) {
    let fleet = context.fleet;
    let mut batches = current.to_vec();
    for (rollout, compartment, strategy) in strategies(fleet) {
        let Some(batch) = batches.iter_mut().find(|batch| rollout.owns_batch(compartment, batch))
        else {
            continue;
        };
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
                    || status_of(fleet, name).is_some_and(|status| rollout.is_done(status))
            });
            let has_holder = batch.members.keys().any(|name| holding.contains(name));
            if !has_holder && (batch.is_full(max_size) || !has_more(rollout, compartment)) {
                batch.start_soak(strategy, fleet.now);
            }
        }
        batch.start_next_if_soaked(strategy, max_size, fleet.now);
    }
    *draft.batches_mut() = batches;
}

/// Adds the node to its batch, if it has one, with the faults that it has before the job.
pub fn add_member(
    batches: &mut [Batch],
    rollout: &ValidRollout,
    name: &str,
    node: &Node,
    status: &Status,
) {
    let compartment = rollout.compartment_of(&node.labels);
    if let Some(batch) = batches.iter_mut().find(|batch| rollout.owns_batch(compartment, batch)) {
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

fn status_of<'a>(fleet: &'a Fleet, name: &str) -> Option<&'a Status> {
    let (_, status) = fleet.report(name, &fleet.nodes.get(name)?.uid)?;
    Some(status)
}

/// The node's fatal findings. Being down counts too, since a host that hangs reports no finding.
fn faults<'a>(node: &Node, status: &'a Status) -> impl Iterator<Item = NodeFault> + use<'a> {
    let findings = status.health.iter().flat_map(|health| &health.findings);
    let fatal = findings.filter(|finding| finding.severity == Severity::Fatal);
    fatal.map(NodeFault::of_finding).chain(node.is_down().then(NodeFault::down))
}

/// Drops the batch's faults that have cleared, and adds those that are new on a finished member.
/// What the Rollout did to a member counts whatever the member's labels become.
fn update_faults(batch: &mut Batch, fleet: &Fleet, rollout: &ValidRollout) {
    let watched = |name: &str| {
        let node = fleet.nodes.get(name)?;
        (!eligibility::is_ignored(node) && !quarantine::is_by_operator(fleet, name)).then_some(node)
    };
    batch.faults.retain(|name, fault| {
        let Some(node) = watched(name) else { return false };
        status_of(fleet, name).is_none_or(|status| may_still_have(node, status, fault))
    });
    // A node that has a slot, for whichever Rollout, is judged by its job instead.
    let in_ledger: BTreeSet<_> = fleet.ledger.all().map(|slot| &slot.node).collect();
    for (name, known) in batch.members.iter().filter(|(name, _)| !in_ledger.contains(name)) {
        if let Some(node) = watched(name)
            && let Some(status) = status_of(fleet, name)
            && let Some(fault) = faults(node, status).find(|fault| !known.contains(fault))
            && rollout.is_done(status)
        {
            batch.faults.entry(name.clone()).or_insert(fault);
        }
    }
}

/// Hardware that cannot be read has not shown that its fault is gone.
fn may_still_have(node: &Node, status: &Status, fault: &NodeFault) -> bool {
    let is_unread = status.health.as_ref().is_none_or(|health| health.verdict == Verdict::Unknown);
    (is_unread && !fault.is_down()) || faults(node, status).any(|present| present == *fault)
}
