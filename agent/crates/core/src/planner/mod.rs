//! Decides every write that the controller makes, and why each node waits.
//!
//! The planner has three parts:
//!
//! | Part | Decides |
//! |---|---|
//! | [`protocol`] | what is safe: the life of a slot, and the limits that keep the budget |
//! | `schedule` | who goes next: the order, the queue, batches and windows |
//! | [`explain`] | what an operator sees: statuses, the dry run, and the views of `agent fleet` |
//!
//! The files beside this one are what the parts share: the [`Fleet`] as it was read, the
//! [`validated`] Rollouts and Budgets, the [`eligibility`] of a node, and each [`reason`] to wait.
//! [`drain`] decides which pods must leave a node once it is cordoned, and [`power`] which lost
//! nodes are power-cycled. [`history`] tells a rollback from any other edit, and [`steering`] has the
//! commands that promote and roll back.
//!
//! [`plan`] looks at every node and leaves a [`CachedPlan`]. [`replan`] starts from that and looks
//! only at the nodes where something is happening, so a slot costs the same in a fleet of any size.

pub mod audit;
mod availability;
mod canaries;
mod cap;
pub mod cordon;
mod counts;
pub mod drain;
pub mod eligibility;
pub mod explain;
mod fault_drains;
pub mod fleet;
mod gpu_time;
pub mod gpus;
pub mod history;
pub mod manifest;
mod new_nodes;
pub mod other_tools;
pub mod power;
pub mod protocol;
pub mod quarantine;
mod readiness;
pub mod reason;
mod recording;
mod refused_taints;
mod schedule;
pub mod settings;
pub mod steering;
pub mod taints;
#[cfg(test)]
mod tests;
mod urgency;
pub mod validated;
mod windows;
pub mod workload;
mod writes;

use std::collections::BTreeSet;

use self::cap::Cap;
use self::counts::FleetCounts;
use self::explain::progress::{self, FleetProgress};
use self::fleet::Fleet;
use self::protocol::holders::Holder;
use self::protocol::limits::{BudgetUsage, Limits};
use self::protocol::{ledger, nodes};
use self::reason::Reason;
use self::schedule::grants::{self, WaitReasons};
use self::schedule::queue::Queue;
use self::schedule::scheduler::Scheduler;
use self::schedule::{batches, delivery};
pub use self::writes::{DrainOrder, Orders, RevisionChange, Write};
use crate::model::ledger::{FaultDrains, SelfQuarantined};

/// The result of looking at every node.
pub struct Plan<'a> {
    pub orders: Orders,
    pub holders: Vec<Holder<'a>>,
    pub progress: FleetProgress<'a>,
    /// The usage of each Budget, in the Fleet's order.
    pub usage: Vec<BudgetUsage<'a>>,
    /// Set while no repair is granted.
    pub repair_stop: Option<Reason>,
    /// Set while no scheduled self-test is granted.
    pub self_test_stop: Option<Reason>,
    pub cache: CachedPlan,
}

/// The parts of a plan that take a look at every node. They are valid until a Rollout or a Budget
/// changes.
pub struct CachedPlan {
    counts: FleetCounts,
    queue: Queue,
    /// The nodes that have changed since the last call of [`replan`].
    changed: BTreeSet<String>,
}

impl CachedPlan {
    /// Must be called for each node whose Node or NodeState changes after the plan was made.
    pub fn mark_changed(&mut self, node: &str) {
        self.counts.mark_changed(node);
        self.changed.insert(node.to_owned());
    }

    /// The nodes that are next to be drained. Their pods decide the order among them.
    pub fn next_to_drain(&self, fleet: &Fleet) -> Vec<DrainOrder> {
        let draining = self.queue.entries.iter().filter(|entry| entry.may_drain);
        draining
            .filter_map(|entry| {
                let settings = fleet.rollout(&entry.rollout)?.spec.drain.clone();
                Some(DrainOrder { node: entry.node.clone(), settings, recorded: None })
            })
            .collect()
    }
}

/// Plans the writes for every node, and works out the progress of each.
pub fn plan(fleet: &Fleet) -> Plan<'_> {
    let counts = FleetCounts::of(fleet);
    let scheduler = Scheduler::new(fleet, &counts);
    let queue = Queue::new(&scheduler);
    let without_node = fleet.states.keys().filter(|name| !fleet.nodes.contains_key(*name));
    let names = fleet.nodes.keys().chain(without_node).map(String::as_str);

    let mut wait_reasons = WaitReasons::new();
    let mut cap = Cap::of(fleet);
    let capped = Capped {
        fault_drains: fault_drains::next(fleet),
        self_quarantined: cap::admit_quarantines(fleet, &mut cap),
    };
    let mut orders = decide(&scheduler, &queue, names, Some(capped), Some(&mut wait_reasons));
    // These come first, since a Rollout's nodes wait for its revision to be on record.
    orders.writes.splice(..0, recording::writes(fleet));
    let progress = progress::of_fleet(&scheduler, &wait_reasons);
    orders.writes.extend(readiness::writes(fleet, cap, &progress, &orders.writes));
    Plan {
        orders,
        progress,
        usage: Limits::current(&scheduler.context).into_usage(),
        repair_stop: scheduler.stops.repair_stop(),
        self_test_stop: scheduler.stops.self_test_stop(),
        holders: scheduler.context.into_holders(),
        cache: CachedPlan { counts, queue, changed: BTreeSet::new() },
    }
}

/// Plans only the writes to the ledger, to the nodes in it, and to the nodes that have changed.
/// The rest can wait for the next full [`plan`].
pub fn replan(fleet: &Fleet, cache: &mut CachedPlan) -> Orders {
    let changed = std::mem::take(&mut cache.changed);
    let in_ledger = fleet.ledger.all().map(|slot| &slot.node);
    let mut names: Vec<_> = changed.iter().chain(in_ledger).map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    decide(&Scheduler::new(fleet, &cache.counts), &cache.queue, names.into_iter(), None, None)
}

/// The nodes that the caps let take themselves out of service. Only a full plan works them out.
struct Capped {
    fault_drains: FaultDrains,
    self_quarantined: SelfQuarantined,
}

/// Joins the schedule to the protocol, for the ledger and for the nodes in `names`.
fn decide<'a, 'n>(
    scheduler: &Scheduler<'a, '_>,
    queue: &Queue,
    names: impl Iterator<Item = &'n str>,
    capped: Option<Capped>,
    wait_reasons: Option<&mut WaitReasons<'a>>,
) -> Orders {
    let context = &scheduler.context;
    let power = power::plan(context);
    let mut next_ledger = ledger::next(context, &power.awaited, |draft| {
        batches::advance(context, &scheduler.batches, draft, |rollout, compartment| {
            queue.backlog(rollout, compartment)
        });
        grants::grant(scheduler, queue, draft, wait_reasons);
    });
    if let Some(Capped { fault_drains, self_quarantined }) = capped {
        next_ledger.fault_drains = fault_drains;
        next_ledger.self_quarantined = self_quarantined;
        next_ledger.taint_limit = refused_taints::reached_limit(context.fleet);
    }
    next_ledger.power_cycles = power.cycles;
    let mut writes = Vec::new();
    if next_ledger != context.fleet.ledger {
        writes.push(Write::Ledger(next_ledger.into()));
    }
    // A holder's next step must not wait behind the delivery of work to the nodes after it.
    let (holding, others): (Vec<_>, Vec<_>) =
        names.partition(|name| context.holders_named(name).next().is_some());
    for name in holding.into_iter().chain(others) {
        writes.extend(nodes::writes(context, name, |node, state| {
            delivery::work_for(scheduler, queue, name, node, state)
        }));
    }
    let drains = context.holders().filter_map(|holder| {
        let order = holder.drain_order()?;
        Some((holder.slot.number, order))
    });
    Orders { writes, drains: drains.collect(), power: power.actions }
}
