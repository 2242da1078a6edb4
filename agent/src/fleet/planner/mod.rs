//! Decides every write that the controller makes, and why each node waits. Pure.
//!
//! A plan is a set of independent compare-and-swaps. Each follows from what has already been
//! *read*, never from another write of the same plan, so any of them may fail, come late or come
//! from a second controller without breaking the budget. The steps of a slot's life are thus:
//!
//! ```text
//! ledger: grant -> Node: cordon -> NodeState: deliver, drained -> (the agent claims, works, verifies)
//!   -> NodeState: close -> Node: uncordon -> ledger: remove
//! ```

mod holders;
mod ledger;
mod nodes;
mod readiness;
mod standing;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub use holders::Holder;
pub use readiness::NOT_READY_TAINT;
pub use standing::{Standing, Standings};

use super::eligibility;
use super::marks::Marks;
use super::model::{Fleet, Policy};
use super::taints::Taint;
use crate::cluster::ledger::Ledger;
use crate::cluster::node_state::{JobState, Spec};
use crate::package::Drain;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Write {
    Ledger(Ledger),
    Spec {
        node: String,
        spec: Box<Spec>,
    },
    Marks {
        node: String,
        marks: Marks,
    },
    /// The whole list.
    Taints {
        node: String,
        taints: Vec<Taint>,
    },
    /// Sets the Node's condition to `Unknown`.
    Silent {
        node: String,
    },
    /// Takes the condition off the Node.
    NoCondition {
        node: String,
    },
    /// Deletes the NodeState.
    Forget {
        node: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DrainOrder {
    pub node: String,
    pub settings: Drain,
}

pub struct Plan<'a> {
    pub writes: Vec<Write>,
    /// By grant number: the nodes that are cordoned, and are to be emptied and kept empty.
    pub drains: BTreeMap<u64, DrainOrder>,
    pub holders: Vec<Holder<'a>>,
    pub standings: Standings,
}

/// What several parts of the planner need to know.
struct Situation<'a> {
    fleet: &'a Fleet,
    /// Failed and lost nodes, by Rollout.
    failures: BTreeMap<&'a str, u32>,
}

pub fn plan(fleet: &Fleet) -> Plan<'_> {
    let mut holders: Vec<_> =
        fleet.ledger.slots.iter().map(|slot| Holder::assess(fleet, slot)).collect();
    let situation = Situation { fleet, failures: count_failures(fleet, &holders) };
    for holder in &mut holders {
        holder.consider_displacing(&situation);
    }
    let (ledger, refusals) = ledger::next(&situation, &holders);
    let mut writes = nodes::writes(&situation, &holders);
    writes.extend((ledger != fleet.ledger).then_some(Write::Ledger(ledger)));
    let standings = standing::of_all(&situation, &holders, &refusals);
    writes.extend(readiness::writes(fleet, &standings, &writes));
    Plan {
        writes,
        drains: holders.iter().filter_map(Holder::drain_order).collect(),
        standings,
        holders,
    }
}

fn count_failures<'a>(fleet: &'a Fleet, holders: &[Holder<'a>]) -> BTreeMap<&'a str, u32> {
    let holding = holders.iter().filter(|it| it.has_failed()).map(|it| it.rollout);
    let aside = fleet.ledger.set_aside.iter().map(|slot| slot.rollout.as_str());
    // A `prepare` fails before there is any slot.
    let early = fleet.nodes.iter().filter_map(|(name, node)| {
        let (_, status) = fleet.report(name, &node.uid).filter(|(_, status)| !status.under_way)?;
        let job = status.job_in(JobState::Failed)?;
        let policy =
            fleet.policy(&job.rollout).filter(|it| job.id.as_ref() == Some(&it.work.id))?;
        (policy.selects(&node.labels) && !eligibility::is_ignored(node)).then_some(policy.name())
    });
    let mut failures = BTreeMap::new();
    for rollout in holding.chain(aside).chain(early) {
        *failures.entry(rollout).or_default() += 1;
    }
    failures
}

fn policy_or_default<'a>(fleet: &'a Fleet, rollout: &str) -> Cow<'a, Policy> {
    let departed = || {
        let terms =
            fleet.ledger.all().find(|slot| slot.rollout == rollout).map(|slot| slot.terms.as_str());
        Cow::Owned(Policy::of_departed(rollout, terms))
    };
    fleet.policy(rollout).map_or_else(departed, Cow::Borrowed)
}

impl Situation<'_> {
    /// Why the Rollout starts nothing. A halt never stops a node that is itself being mended.
    fn stoppage(&self, policy: &Policy, is_recovering: bool) -> Option<&'static str> {
        let failures = self.failures.get(policy.name()).copied().unwrap_or(0);
        if policy.spec.paused {
            Some("the rollout is paused")
        } else {
            (failures > policy.spec.failure_limit && !is_recovering)
                .then_some("the rollout is halted")
        }
    }
}
