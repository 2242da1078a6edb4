//! Counts over the whole fleet, and the few nodes that every plan must look at again.

use std::collections::{BTreeMap, BTreeSet};

use super::availability::is_unavailable;
use super::fleet::{Fleet, State};
use super::validated::{CompartmentIndex, ValidBudget, ValidRollout};
use super::{canaries, quarantine};
use crate::model::node_state::Status;

/// The most nodes that one Rollout may select: twice what has been measured.
pub const MAX_NODES: usize = 10_000;

#[derive(Default)]
pub struct FleetCounts {
    /// How many nodes each compartment has, by Rollout.
    compartments: BTreeMap<String, Vec<usize>>,
    /// How many nodes each Budget selects, in the Fleet's order.
    pub budgets: Vec<usize>,
    /// The smallest `maxSlots` of the Budgets that cover all of a Rollout's nodes, by Rollout.
    shared_max_slots: BTreeMap<String, usize>,
    /// The Rollouts that await a promotion, and have a node left that could be a canary.
    pub with_canary_candidate: BTreeSet<String>,
    /// The nodes that were down or cordoned, and all that have changed since.
    pub maybe_unavailable: BTreeSet<String>,
    /// The nodes that had work, a job or an annotation of ours, and all that have changed since.
    pub maybe_active: BTreeSet<String>,
    /// The nodes with a failed self-test, apart from those that an operator has quarantined.
    pub failed_self_tests: usize,
    /// The highest grant number on any NodeState, when the counts were taken.
    highest_number: u64,
}

impl FleetCounts {
    pub fn of(fleet: &Fleet) -> Self {
        let mut counts = Self::default();
        for budget in &fleet.budgets {
            let selected = fleet.nodes.values().filter(|node| budget.selects(&node.labels));
            counts.budgets.push(selected.count());
        }
        for rollout in &fleet.rollouts {
            counts
                .compartments
                .insert(rollout.name().to_owned(), compartment_sizes(fleet, rollout));
            if rollout.awaits_promotion() && canaries::has_candidate(fleet, rollout) {
                counts.with_canary_candidate.insert(rollout.name().to_owned());
            }
            if let Some(max_slots) = shared_max_slots(fleet, rollout, &counts.budgets) {
                counts.shared_max_slots.insert(rollout.name().to_owned(), max_slots);
            }
        }
        for (name, node) in &fleet.nodes {
            if is_unavailable(fleet, name, node) {
                counts.maybe_unavailable.insert(name.clone());
            }
            if node.cordon.grant().is_some() {
                counts.maybe_active.insert(name.clone());
            }
        }
        for (name, state) in &fleet.states {
            counts.highest_number = counts.highest_number.max(state.highest_number());
            if state.status.as_ref().is_some_and(Status::has_failed_self_test)
                && !quarantine::is_by_operator(fleet, name)
            {
                counts.failed_self_tests += 1;
            }
            if !state.is_idle() {
                counts.maybe_active.insert(name.clone());
            }
        }
        counts
    }

    pub fn mark_changed(&mut self, node: &str) {
        self.maybe_active.insert(node.to_owned());
        self.maybe_unavailable.insert(node.to_owned());
    }

    pub fn selected(&self, rollout: &ValidRollout) -> usize {
        self.compartments.get(rollout.name()).into_iter().flatten().sum()
    }

    pub fn in_compartment(&self, rollout: &ValidRollout, compartment: CompartmentIndex) -> usize {
        let sizes = self.compartments.get(rollout.name());
        sizes.and_then(|sizes| sizes.get(compartment.0)).copied().unwrap_or(0)
    }

    /// The most slots that the Budgets allow the Rollout. Known only if it goes in batches.
    pub fn shared_max_slots(&self, rollout: &ValidRollout) -> Option<usize> {
        self.shared_max_slots.get(rollout.name()).copied()
    }

    /// The highest grant number on any Node or NodeState.
    pub fn highest_number(&self, fleet: &Fleet) -> u64 {
        let highest_on = |name: &String| {
            let on_node = fleet.nodes.get(name).and_then(|node| node.cordon.grant());
            on_node.max(fleet.states.get(name).map(State::highest_number))
        };
        self.maybe_active.iter().filter_map(highest_on).fold(self.highest_number, u64::max)
    }
}

fn compartment_sizes(fleet: &Fleet, rollout: &ValidRollout) -> Vec<usize> {
    let mut sizes = vec![0; rollout.compartments().count()];
    for node in fleet.nodes.values().filter(|node| rollout.selects(&node.labels)) {
        if let Some(size) = sizes.get_mut(rollout.compartment_of(&node.labels).0) {
            *size += 1;
        }
    }
    sizes
}

/// Only the size of a batch depends on this, so a Rollout with no strategy is spared the scan.
fn shared_max_slots(fleet: &Fleet, rollout: &ValidRollout, selected: &[usize]) -> Option<usize> {
    if rollout.compartments().all(|compartment| rollout.strategy(compartment).is_none()) {
        return None;
    }
    let covers_rollout = |budget: &ValidBudget| {
        let mut all_labels = fleet.nodes.values().map(|node| &node.labels);
        all_labels.all(|labels| budget.selects(labels) || !rollout.selects(labels))
    };
    let covering = fleet.budgets.iter().zip(selected).filter(|(budget, _)| covers_rollout(budget));
    covering.filter_map(|(budget, nodes)| Some(budget.spec.max_slots.as_ref()?.of(*nodes))).min()
}
