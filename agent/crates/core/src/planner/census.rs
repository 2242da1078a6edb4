//! Counts over the whole fleet, and the few nodes that every plan must look at again.

use std::collections::{BTreeMap, BTreeSet};

use super::fleet::{Fleet, State};
use super::policy::{Part, ValidBudget, ValidRollout};

/// The most that one Rollout may select: twice what has been measured.
pub const MAX_NODES: usize = 10_000;

#[derive(Default)]
pub struct Census {
    /// By Rollout: how many nodes each of its parts has.
    parts: BTreeMap<String, Vec<usize>>,
    /// How many nodes each Budget selects, in order.
    pub budgets: Vec<usize>,
    /// By Rollout: the fewest slots that a Budget over all of its nodes allows.
    pub shared_ceilings: BTreeMap<String, usize>,
    /// Those that were down or cordoned, and all that have changed since.
    pub maybe_unavailable: BTreeSet<String>,
    /// Those that had work, a job or a mark of ours, and all that have changed since.
    pub notable: BTreeSet<String>,
    /// Of any grant, on any object that was read.
    highest_number: u64,
}

impl Census {
    pub fn take(fleet: &Fleet) -> Self {
        let mut census = Self::default();
        for policy in &fleet.rollouts {
            let mut sizes: Vec<_> = policy.parts().map(|_| 0).collect();
            for node in fleet.nodes.values().filter(|node| policy.selects(&node.labels)) {
                sizes.get_mut(policy.part_of(&node.labels).0).into_iter().for_each(|it| *it += 1);
            }
            census.parts.insert(policy.name().to_owned(), sizes);
        }
        for rule in &fleet.budgets {
            census.budgets.push(fleet.nodes.values().filter(|it| rule.selects(&it.labels)).count());
        }
        for policy in
            fleet.rollouts.iter().filter(|it| it.parts().any(|part| it.strategy(part).is_some()))
        {
            let covers = |rule: &ValidBudget| {
                fleet
                    .nodes
                    .values()
                    .all(|it| rule.selects(&it.labels) || !policy.selects(&it.labels))
            };
            let rules = fleet.budgets.iter().zip(&census.budgets).filter(|(rule, _)| covers(rule));
            let fewest = rules
                .filter_map(|(rule, selected)| Some(rule.spec.max_slots.as_ref()?.of(*selected)))
                .min();
            census.shared_ceilings.extend(fewest.map(|it| (policy.name().to_owned(), it)));
        }
        for (name, node) in &fleet.nodes {
            census.maybe_unavailable.extend(fleet.is_unavailable(name, node).then(|| name.clone()));
            census.notable.extend(node.marks.grant().map(|_| name.clone()));
        }
        for (name, state) in &fleet.states {
            census.highest_number = census.highest_number.max(state.highest_number());
            census.notable.extend((!state.is_at_rest()).then(|| name.clone()));
        }
        census
    }

    pub fn note(&mut self, node: &str) {
        self.notable.insert(node.to_owned());
        self.maybe_unavailable.insert(node.to_owned());
    }

    pub fn selected(&self, policy: &ValidRollout) -> usize {
        self.parts.get(policy.name()).into_iter().flatten().sum()
    }

    pub fn in_part(&self, policy: &ValidRollout, part: Part) -> usize {
        self.parts.get(policy.name()).and_then(|sizes| sizes.get(part.0)).copied().unwrap_or(0)
    }

    pub fn highest_number(&self, fleet: &Fleet) -> u64 {
        let on_node = |name: &String| {
            let marked = fleet.nodes.get(name).and_then(|node| node.marks.grant());
            marked.max(fleet.states.get(name).map(State::highest_number))
        };
        self.notable.iter().filter_map(on_node).fold(self.highest_number, u64::max)
    }
}
