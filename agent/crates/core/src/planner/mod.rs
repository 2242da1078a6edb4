//! The cluster as a whole: who may go down next, and why the rest wait.
//!
//! [`taints`], [`eligibility`], the [`planner`], the [`summary`] and [`capacity`] are pure, over a
//! [`model::Fleet`]. The [`controller`] and the [`drain`] do the I/O.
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
//!
//! [`plan`] looks at every node, and leaves a [`Survey`]. [`replan`] starts from that and looks only
//! at the nodes where something is going on, so a slot costs the same in a fleet of any size.

pub mod batches;
pub mod census;
pub mod drain;
pub mod eligibility;
pub mod explain;
pub mod fleet;
pub mod forecast;
pub mod grants;
pub mod holders;
pub mod ledger;
pub mod limits;
pub mod manifest;
pub mod marks;
pub mod nodes;
pub mod outlook;
pub mod petitions;
pub mod policy;
pub mod preview;
pub mod queue;
pub mod readiness;
pub mod rivals;
pub mod settings;
pub mod situation;
pub mod standing;
pub mod summary;
pub mod taints;
#[cfg(test)]
mod tests;
pub mod timings;
pub mod uninstall;
pub mod windows;
pub mod work;
pub mod workload;

use std::collections::{BTreeMap, BTreeSet};

use self::census::Census;
use self::fleet::Fleet;
use self::holders::Holder;
use self::limits::{Limits, Usage};
use self::marks::Marks;
use self::queue::Queue;
use self::situation::Situation;
use self::standing::{Standing, Standings};
use self::taints::Taint;

use crate::model::ledger::Ledger;
use crate::model::node_state::Spec;
use crate::model::selection::Drain;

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

/// What to do now.
pub struct Orders {
    /// The most urgent first.
    pub writes: Vec<Write>,
    /// By grant number: the nodes that are cordoned, and are to be emptied and kept empty.
    pub drains: BTreeMap<u64, DrainOrder>,
}

/// What takes a look at every node to find out. It holds until a Rollout or a Budget changes.
pub struct Survey {
    census: Census,
    queue: Queue,
    /// Noted since the last plan.
    unplanned: BTreeSet<String>,
}

impl Survey {
    /// Must be told of each node whose Node or NodeState has changed since it was taken.
    pub fn note(&mut self, node: &str) {
        self.census.note(node);
        self.unplanned.insert(node.to_owned());
    }

    /// The nodes that are next to be drained, whose pods decide the order among them.
    pub fn next_to_drain(&self, fleet: &Fleet) -> Vec<DrainOrder> {
        let order = |turn: &queue::Turn| {
            Some(DrainOrder {
                node: turn.node.clone(),
                settings: fleet.policy(&turn.rollout)?.spec.drain.clone(),
            })
        };
        self.queue.turns.iter().filter(|it| it.may_drain).filter_map(order).collect()
    }
}

pub struct Plan<'a> {
    pub orders: Orders,
    pub holders: Vec<Holder<'a>>,
    pub standings: Standings<'a>,
    /// Of each Budget.
    pub usage: Vec<Usage<'a>>,
    /// Why no repair is granted.
    pub repair_stop: Option<String>,
    pub survey: Survey,
}

pub fn plan(fleet: &Fleet) -> Plan<'_> {
    let census = Census::take(fleet);
    let situation = Situation::new(fleet, &census);
    let queue = Queue::form(&situation);
    let everyone =
        fleet.nodes.keys().chain(fleet.states.keys().filter(|it| !fleet.nodes.contains_key(*it)));
    let (mut orders, refusals) = decide(&situation, &queue, everyone.map(String::as_str), true);
    let standings = standing::of_all(&situation, &refusals);
    orders.writes.extend(readiness::writes(fleet, &standings, &orders.writes));
    let usage = Limits::of_ledger(&situation, &fleet.ledger).into_usage();
    let repair_stop = situation.repair_stop.clone();
    let holders = situation.into_holders();
    Plan {
        repair_stop,
        orders,
        holders,
        standings,
        usage,
        survey: Survey { census, queue, unplanned: BTreeSet::new() },
    }
}

/// Writes only to the ledger, the nodes in it, and those that were noted. The rest can wait for the
/// next survey.
pub fn replan(fleet: &Fleet, Survey { census, queue, unplanned }: &mut Survey) -> Orders {
    let noted = std::mem::take(unplanned);
    let in_ledger = fleet.ledger.all().map(|slot| &slot.node);
    let mut names: Vec<_> = noted.iter().chain(in_ledger).map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    decide(&Situation::new(fleet, census), queue, names.into_iter(), false).0
}

/// The reason for a standing. For a node far back in the queue it is worked out only now.
pub fn reason(fleet: &Fleet, rollout: &str, node: &str, standing: &Standing) -> Option<String> {
    (*standing == Standing::Queued)
        .then(|| refusal(fleet, rollout, node))
        .flatten()
        .or_else(|| standing.reason())
}

fn refusal(fleet: &Fleet, rollout: &str, node: &str) -> Option<String> {
    let census = Census::take(fleet);
    let situation = Situation::new(fleet, &census);
    let ledger = Ledger { batches: situation.batches.clone(), ..fleet.ledger.clone() };
    let gate = grants::Gate::new(&situation, &ledger);
    gate.refusal(&fleet.policy_or_departed(rollout), fleet.nodes.get_key_value(node)?, false)
}

fn decide<'a, 'n>(
    situation: &Situation<'a, '_>,
    queue: &Queue,
    names: impl Iterator<Item = &'n str>,
    explains: bool,
) -> (Orders, grants::Refusals<'a>) {
    let (ledger, refusals) = ledger::next(situation, queue, explains);
    let mut writes: Vec<_> =
        (ledger != situation.fleet.ledger).then_some(Write::Ledger(ledger)).into_iter().collect();
    // A holder's next step must not wait behind the delivery of work to the nodes after it.
    let (holding, others): (Vec<_>, Vec<_>) =
        names.partition(|it| situation.holders_named(it).next().is_some());
    for name in holding.into_iter().chain(others) {
        writes.extend(nodes::writes(situation, queue, name));
    }
    let drains = situation.holders.iter().filter_map(Holder::drain_order).collect();
    (Orders { writes, drains }, refusals)
}
