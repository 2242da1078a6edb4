//! What several parts of the planner need to know, worked out once for each plan.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::census::{Census, MAX_NODES};
use super::fleet::{Fleet, Node};
use super::holders::Holder;
use super::policy::ValidRollout;
use super::windows::Opening;
use super::{batches, eligibility, petitions};
use crate::model::job_kind::JobKind;
use crate::model::ledger::{Batch, Slot};
use crate::model::node_state::JobState;

pub struct Situation<'a, 'c> {
    pub fleet: &'a Fleet,
    pub census: &'c Census,
    /// In the ledger's order.
    pub holders: Vec<Holder<'a>>,
    /// The highest priority first, and then the oldest.
    pub by_precedence: Vec<&'a ValidRollout>,
    /// Of each Budget, in order.
    pub openings: Vec<Opening>,
    /// The ledger's, with every edit and fault that has come since.
    pub batches: Vec<Batch>,
    /// Why no repair is granted.
    pub repair_stop: Option<String>,
    /// A node's name, and a place in `holders`. Sorted.
    holder_index: Vec<(&'a str, usize)>,
    set_aside: BTreeMap<(&'a str, &'a str), &'a Slot>,
    /// Failed and lost nodes, by Rollout.
    failures: BTreeMap<String, u32>,
}

impl<'a, 'c> Situation<'a, 'c> {
    pub fn new(fleet: &'a Fleet, census: &'c Census) -> Self {
        let slots = &fleet.ledger.slots;
        let mut holders: Vec<_> = slots.iter().map(|slot| Holder::assess(fleet, slot)).collect();
        let mut holder_index: Vec<_> =
            slots.iter().map(|slot| slot.node.as_str()).zip(0..).collect();
        holder_index.sort_unstable();
        let mut by_precedence: Vec<_> = fleet.rollouts.iter().collect();
        by_precedence.sort_by_key(|policy| Reverse(policy.spec.priority));
        let batches = batches::current(fleet);
        let mut situation = Self {
            fleet,
            census,
            holders: Vec::new(),
            by_precedence,
            openings: fleet.openings(fleet.now),
            failures: count_failures(fleet, census, &holders, &batches),
            batches,
            holder_index,
            repair_stop: petitions::repair_stop(fleet, census),
            set_aside: fleet
                .ledger
                .set_aside
                .iter()
                .map(|it| ((&*it.node, &*it.node_uid), it))
                .collect(),
        };
        for holder in &mut holders {
            holder.consider_displacing(&situation);
        }
        situation.holders = holders;
        situation
    }

    pub fn into_holders(self) -> Vec<Holder<'a>> {
        self.holders
    }

    /// There are two if a Node was replaced in the middle of its job.
    pub fn holders_named(&self, name: &str) -> impl Iterator<Item = &Holder<'a>> + Clone {
        let first = self.holder_index.partition_point(|(it, _)| *it < name);
        let named = self.holder_index.iter().skip(first).take_while(move |(it, _)| *it == name);
        named.filter_map(|(_, at)| self.holders.get(*at))
    }

    pub fn holder(&self, name: &str, node: &Node) -> Option<&Holder<'a>> {
        self.holders_named(name).find(|it| it.slot.node_uid == node.uid)
    }

    pub fn is_set_aside(&self, name: &str, node: &Node) -> bool {
        self.set_aside.contains_key(&(name, &*node.uid))
    }

    /// Why the Rollout starts nothing. A halt never stops a node that is itself being mended.
    pub fn stoppage(&self, policy: &ValidRollout, is_recovering: bool) -> Option<&str> {
        let failures = self.failures.get(policy.name()).copied().unwrap_or(0);
        if policy.spec.paused {
            Some("the rollout is paused")
        } else if is_recovering {
            None
        } else if policy.is_petition() {
            self.repair_stop.as_deref().filter(|_| JobKind::of(policy.name()) == JobKind::Repair)
        } else if failures > policy.spec.failure_limit {
            Some("the rollout is halted")
        } else {
            (self.fleet.nodes.len() > MAX_NODES && self.census.selected(policy) > MAX_NODES)
                .then_some("the rollout selects more nodes than the limit")
        }
    }
}

fn count_failures(
    fleet: &Fleet,
    census: &Census,
    holders: &[Holder],
    batches: &[Batch],
) -> BTreeMap<String, u32> {
    let holding = holders.iter().filter(|it| it.has_failed()).map(|it| it.rollout);
    let aside = fleet.ledger.set_aside.iter().map(|slot| slot.rollout.as_str());
    let soaked =
        batches.iter().flat_map(|batch| batch.faults.keys().map(|_| batch.rollout.as_str()));
    // A `prepare` fails before there is any slot.
    let early = census.notable.iter().filter_map(|name| {
        let status = fleet.states.get(name)?.status.as_ref().filter(|it| !it.under_way)?;
        let job = status.job_in(JobState::Failed)?;
        let node = fleet.nodes.get(name).filter(|node| node.uid == status.node_uid)?;
        let policy =
            fleet.policy(&job.rollout).filter(|it| job.id.as_ref() == Some(&it.work.id))?;
        (policy.selects(&node.labels) && !eligibility::is_ignored(node)).then_some(policy.name())
    });
    let mut failures = BTreeMap::new();
    for rollout in holding.chain(aside).chain(soaked).chain(early) {
        *failures.entry(rollout.to_owned()).or_default() += 1;
    }
    failures
}
