//! The fleet together with its slot holders, worked out once for each plan.

use std::collections::BTreeMap;
use std::time::Duration;

use super::holders::{Holder, Phase};
use crate::planner::counts::FleetCounts;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::reason::Displacement;
use crate::planner::urgency;
use crate::planner::validated::ValidBudget;
use crate::planner::windows::Opening;

pub struct Context<'a, 'c> {
    pub fleet: &'a Fleet,
    pub counts: &'c FleetCounts,
    /// Whether each Budget's window is open, in the Fleet's order.
    pub openings: Vec<Opening>,
    /// In the ledger's order.
    holders: Vec<Holder<'a>>,
    /// Each holder's name and its index in `holders`, sorted for a binary search.
    holders_by_name: Vec<(&'a str, usize)>,
    /// The number of each slot that is set aside, by the name and UID of its Node.
    set_aside: BTreeMap<(&'a str, &'a str), u64>,
}

impl<'a, 'c> Context<'a, 'c> {
    pub fn new(fleet: &'a Fleet, counts: &'c FleetCounts) -> Self {
        // A forgotten slot has no holder, so the next ledger leaves it out.
        let slots = fleet.ledger.slots.iter().filter(|slot| !fleet.is_forgotten(slot));
        let holders: Vec<_> = slots.map(|slot| Holder::new(fleet, slot)).collect();
        let mut holders_by_name: Vec<_> =
            holders.iter().map(|holder| holder.slot.node.as_str()).zip(0..).collect();
        holders_by_name.sort_unstable();
        let set_aside = (fleet.ledger.set_aside.iter())
            .map(|slot| ((&*slot.node, &*slot.node_uid), slot.number));
        Self {
            fleet,
            counts,
            openings: fleet.openings(fleet.now),
            holders,
            holders_by_name,
            set_aside: set_aside.collect(),
        }
    }

    /// Takes back the slots that `choose` picks, with a cause and a pause before the next grant.
    /// `choose` is asked only about slots that have not been claimed.
    pub fn displace(
        &mut self,
        choose: impl Fn(&Self, &Holder<'a>) -> Option<(Displacement, Duration)>,
    ) {
        let unclaimed =
            self.holders().enumerate().filter(|(_, holder)| holder.phase == Phase::Granted);
        let chosen: Vec<_> =
            unclaimed.filter_map(|(index, holder)| Some((index, choose(self, holder)?))).collect();
        for (index, (cause, retry_after)) in chosen {
            if let Some(holder) = self.holders.get_mut(index) {
                holder.phase = Phase::Displaced { cause, retry_after };
            }
        }
    }

    pub fn holders(&self) -> impl Iterator<Item = &Holder<'a>> {
        self.holders.iter()
    }

    pub fn into_holders(self) -> Vec<Holder<'a>> {
        self.holders
    }

    /// A name has two holders if its Node was replaced in the middle of a job.
    pub fn holders_named(&self, name: &str) -> impl Iterator<Item = &Holder<'a>> + Clone {
        let first = self.holders_by_name.partition_point(|(other, _)| *other < name);
        let rest = self.holders_by_name.iter().skip(first);
        let named = rest.take_while(move |(other, _)| *other == name);
        named.filter_map(|(_, index)| self.holders.get(*index))
    }

    pub fn holder(&self, name: &str, node: &Node) -> Option<&Holder<'a>> {
        self.holders_named(name).find(|holder| holder.slot.node_uid == node.uid)
    }

    pub fn is_set_aside(&self, name: &str, node: &Node) -> bool {
        self.set_aside_number(name, node).is_some()
    }

    pub fn set_aside_number(&self, name: &str, node: &Node) -> Option<u64> {
        self.set_aside.get(&(name, &*node.uid)).copied()
    }

    /// Each Budget whose windows apply to the holder, and whether one is open.
    pub fn windows_of(&self, holder: &Holder) -> impl Iterator<Item = (&'a ValidBudget, Opening)> {
        let budgets = self.fleet.budgets.iter().zip(self.openings.iter().copied());
        budgets.filter(|(budget, _)| {
            let is_selected = budget.selects(&holder.slot.labels)
                || holder.node.is_some_and(|node| budget.selects(&node.labels));
            let is_exempt = |node| {
                urgency::ignores_windows(
                    self.fleet,
                    budget,
                    &holder.rollout,
                    &holder.slot.node,
                    node,
                )
            };
            is_selected && !holder.node.is_some_and(is_exempt)
        })
    }
}
