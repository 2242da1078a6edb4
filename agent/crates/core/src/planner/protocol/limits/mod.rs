//! Every limit on who may hold a slot, and which slots count against each.

mod reasons;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use super::context::Context;
use super::holders::Holder;
use crate::model::budget::Domain;
use crate::model::job_kind::JobKind;
use crate::model::ledger::Ledger;
use crate::model::selection::Labels;
use crate::model::time::Moment;
use crate::planner::availability::is_unavailable;
use crate::planner::counts::FleetCounts;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::urgency;
use crate::planner::validated::{CompartmentIndex, ValidBudget, ValidRollout};
use crate::planner::windows::Opening;

/// The most slots and set-aside nodes together. It keeps the ledger well inside what etcd stores.
const MAX_LEDGER_ENTRIES: usize = 1000;

#[derive(Clone)]
pub struct Limits<'a> {
    pub fleet: &'a Fleet,
    quotas: Vec<Quota<'a>>,
    budgets: Vec<BudgetUsage<'a>>,
    slots: Vec<CountedSlot<'a>>,
    /// The holder of the one slot for repairs and requested reboots that no Budget limits.
    request_holder: Option<&'a str>,
    set_aside: usize,
}

/// A slot, as a limit counts it.
#[derive(Clone, Copy)]
pub struct CountedSlot<'a> {
    pub node: &'a str,
    pub rollout: &'a str,
    /// The node has failed or is lost, so it will not give up the slot by itself.
    is_stuck: bool,
}

/// The usage of a Rollout's own `budget`, or of the `budget` of one of its compartments.
#[derive(Clone)]
pub struct Quota<'a> {
    rollout: &'a ValidRollout,
    /// `None` covers all of the Rollout's nodes.
    compartment: Option<CompartmentIndex>,
    size: usize,
    /// Every slot among these nodes, whichever Rollout it was granted for.
    slots: Vec<CountedSlot<'a>>,
    /// Whether the Rollout has a slot. Only then does its budget bind other Rollouts too.
    is_active: bool,
    /// What a Budget over all of the Rollout's nodes allows.
    shared_max_slots: Option<usize>,
}

/// The usage of a Budget.
#[derive(Clone)]
pub struct BudgetUsage<'a> {
    pub budget: &'a ValidBudget,
    pub selected: usize,
    pub opening: Opening,
    pub slots: Vec<CountedSlot<'a>>,
    /// The nodes that are down or cordoned, and have no slot.
    pub down: BTreeSet<&'a str>,
    pub domains: Vec<DomainUsage<'a>>,
}

/// The usage of one entry in a Budget's `domains`.
#[derive(Clone)]
pub struct DomainUsage<'a> {
    pub limit: &'a Domain,
    /// By the label's value. The nodes without one are under `None`.
    pub slots: BTreeMap<Option<&'a str>, Vec<CountedSlot<'a>>>,
}

/// A limit with no room. Most are never shown, so this only borrows, and [`Self::reason`] copies.
#[derive(Clone, Copy)]
pub enum Reached<'l, 'a> {
    LedgerFull,
    Quota(&'l Quota<'a>),
    DeletedRollout { holder: &'a str },
    RequestSlot { holder: &'a str },
    Budget(&'l BudgetUsage<'a>, BudgetLimit<'l, 'a>),
}

#[derive(Clone, Copy)]
pub enum BudgetLimit<'l, 'a> {
    Invalid { cause: &'a str },
    WindowClosed { opens: Moment },
    MaxSlots(usize),
    MaxUnavailable(usize),
    DomainSlots { usage: &'l DomainUsage<'a>, value: Option<&'a str>, max: usize },
    MaxDomains { usage: &'l DomainUsage<'a>, max: usize },
}

impl<'a> Limits<'a> {
    /// The limits as if no slot were held, and every holder were back in service.
    pub fn empty(context: &Context<'a, '_>) -> Self {
        let Context { fleet, counts, .. } = *context;
        let mut limits = Self {
            fleet,
            quotas: fleet.rollouts.iter().flat_map(|rollout| Quota::all(rollout, counts)).collect(),
            budgets: (fleet.budgets.iter().zip(&counts.budgets).zip(&context.openings))
                .map(|((budget, selected), opening)| BudgetUsage::new(budget, *selected, *opening))
                .collect(),
            slots: Vec::new(),
            request_holder: None,
            set_aside: fleet.ledger.set_aside.len(),
        };
        if !limits.budgets.is_empty() {
            for name in &counts.maybe_unavailable {
                if let Some((name, node)) = fleet.nodes.get_key_value(name)
                    && is_unavailable(fleet, name, node)
                    && context.holder(name, node).is_none()
                {
                    limits.count_down(name, node);
                }
            }
        }
        limits
    }

    /// The limits with every slot of the ledger as it was read.
    pub fn current(context: &Context<'a, '_>) -> Self {
        Self::of_ledger(context, &context.fleet.ledger)
    }

    /// `ledger` is the ledger that was read, without any slots that are leaving it.
    pub(super) fn of_ledger(context: &Context<'a, '_>, ledger: &Ledger) -> Self {
        let mut limits = Self { set_aside: ledger.set_aside.len(), ..Self::empty(context) };
        let kept: BTreeSet<_> = ledger.slots.iter().map(|slot| slot.number).collect();
        for holder in context.holders() {
            if kept.contains(&holder.slot.number) {
                limits.count_holder(holder);
            } else if let Some(node) = holder.node
                && is_unavailable(context.fleet, &holder.slot.node, node)
            {
                limits.count_down(&holder.slot.node, node);
            }
        }
        limits
    }

    /// The first limit that has no room for a slot on this node.
    pub fn reached(
        &self,
        rollout: &ValidRollout,
        name: &str,
        node: &'a Node,
    ) -> Option<Reached<'_, 'a>> {
        for usage in self.budgets.iter().filter(|usage| usage.budget.selects(&node.labels)) {
            let is_exempt = usage.opening.opens().is_some()
                && urgency::ignores_windows(self.fleet, usage.budget, rollout, name, node);
            let opening = if is_exempt { Opening::Always } else { usage.opening };
            if let Some(limit) = usage.reached(name, node, opening) {
                return Some(Reached::Budget(usage, limit));
            }
        }
        let mut full = self.quotas.iter().filter(|quota| quota.is_full());
        if let Some(quota) = full.find(|quota| quota.binds(rollout, &node.labels)) {
            return Some(Reached::Quota(quota));
        }
        if rollout.is_stand_in()
            && let Some(reached) = self.reached_without_quota(rollout, node)
        {
            return Some(reached);
        }
        (self.slots.len() + self.set_aside >= MAX_LEDGER_ENTRIES).then_some(Reached::LedgerFull)
    }

    /// Jobs that have no Rollout to give them a budget go one node at a time. For repairs and
    /// requested reboots, a Budget that limits the node's slots takes the place of that rule.
    fn reached_without_quota(
        &self,
        rollout: &ValidRollout,
        node: &Node,
    ) -> Option<Reached<'_, 'a>> {
        if !rollout.kind().is_requested_by_node() {
            let slot = self.slots.iter().find(|slot| slot.rollout == rollout.name())?;
            Some(Reached::DeletedRollout { holder: slot.node })
        } else if self.has_budget(&node.labels) {
            None
        } else {
            self.request_holder.map(|holder| Reached::RequestSlot { holder })
        }
    }

    /// A quick test for the common case that [`Self::reached`] refuses every node of the Rollout.
    pub fn is_exhausted(&self, rollout: &ValidRollout) -> bool {
        self.quotas_of(rollout).any(|quota| quota.compartment.is_none() && quota.is_full())
    }

    /// The largest batch that the budgets allow in one compartment of the Rollout.
    pub fn max_batch(&self, rollout: &ValidRollout, compartment: CompartmentIndex) -> usize {
        self.quotas_of(rollout)
            .filter(|quota| quota.compartment.is_none_or(|covered| covered == compartment))
            .map(|quota| quota.size.min(quota.shared_max_slots.unwrap_or(usize::MAX)))
            .min()
            .unwrap_or(1)
    }

    pub fn into_usage(self) -> Vec<BudgetUsage<'a>> {
        self.budgets
    }

    /// Supposes other windows, one for each Budget, to look ahead in time.
    pub fn set_openings(&mut self, openings: impl IntoIterator<Item = Opening>) {
        for (usage, opening) in self.budgets.iter_mut().zip(openings) {
            usage.opening = opening;
        }
    }

    pub fn count_holder(&mut self, holder: &Holder<'a>) {
        let (node, at_grant) = (&holder.slot.node, &holder.slot.labels);
        let slot =
            CountedSlot { node, rollout: holder.rollout_name, is_stuck: holder.has_failed() };
        self.count(slot, at_grant, holder.node.map_or(at_grant, |node| &node.labels));
    }

    pub fn count_new(&mut self, rollout: &'a str, name: &'a str, node: &'a Node) {
        self.count(
            CountedSlot { node: name, rollout, is_stuck: false },
            &node.labels,
            &node.labels,
        );
    }

    /// A slot counts under its node's labels at the grant and under its labels now, so that a change
    /// of labels frees nothing.
    fn count(&mut self, slot: CountedSlot<'a>, at_grant: &'a Labels, now: &'a Labels) {
        self.slots.push(slot);
        if JobKind::of(slot.rollout).is_requested_by_node()
            && !(self.has_budget(at_grant) && self.has_budget(now))
        {
            self.request_holder = Some(slot.node);
        }
        for quota in &mut self.quotas {
            let is_own = slot.rollout == quota.rollout.name();
            quota.is_active |= is_own;
            let counts = |labels| (is_own || quota.rollout.selects(labels)) && quota.covers(labels);
            if counts(at_grant) || counts(now) {
                quota.slots.push(slot);
            }
        }
        for usage in &mut self.budgets {
            if usage.budget.selects(at_grant) || usage.budget.selects(now) {
                usage.slots.push(slot);
                usage.down.remove(slot.node);
                for domain in &mut usage.domains {
                    domain.count(slot, at_grant, now);
                }
            }
        }
    }

    fn count_down(&mut self, name: &'a str, node: &Node) {
        for usage in self.budgets.iter_mut().filter(|usage| usage.budget.selects(&node.labels)) {
            usage.down.insert(name);
        }
    }

    fn has_budget(&self, labels: &Labels) -> bool {
        self.budgets.iter().any(|usage| usage.budget.limits_slots() && usage.budget.selects(labels))
    }

    fn quotas_of(&self, rollout: &ValidRollout) -> impl Iterator<Item = &Quota<'a>> {
        self.quotas.iter().filter(move |quota| quota.rollout.name() == rollout.name())
    }
}

impl<'a> Quota<'a> {
    /// One for each compartment, and one for the Rollout. If the Rollout gives a `budget`, that caps
    /// all compartments together. If not, the default caps only the nodes that are in none.
    fn all(rollout: &'a ValidRollout, counts: &FleetCounts) -> Vec<Self> {
        let quota = |compartment, size| Self {
            rollout,
            compartment,
            size,
            slots: Vec::new(),
            is_active: false,
            shared_max_slots: counts.shared_max_slots(rollout),
        };
        let spec = &rollout.spec;
        let mut quotas = Vec::new();
        for (index, compartment) in rollout.compartments().zip(&spec.compartments) {
            let size = compartment.budget.of(counts.in_compartment(rollout, index));
            quotas.push(quota(Some(index), size));
        }
        let caps_all = spec.compartments.is_empty() || spec.budget.is_given();
        let covered = if caps_all { None } else { Some(rollout.outside_compartments()) };
        quotas.push(quota(covered, spec.budget.of(counts.selected(rollout))));
        quotas
    }

    /// Whether a slot for `rollout`, on a node with these labels, needs room in this quota.
    fn binds(&self, rollout: &ValidRollout, labels: &Labels) -> bool {
        let is_own = self.rollout.name() == rollout.name();
        (is_own || (self.is_active && self.rollout.selects(labels))) && self.covers(labels)
    }

    fn covers(&self, labels: &Labels) -> bool {
        self.compartment.is_none_or(|covered| self.rollout.compartment_of(labels) == covered)
    }

    fn is_full(&self) -> bool {
        self.slots.len() >= self.size
    }
}

impl<'a> BudgetUsage<'a> {
    fn new(budget: &'a ValidBudget, selected: usize, opening: Opening) -> Self {
        let domains = budget.spec.domains.iter();
        let domains = domains.map(|limit| DomainUsage { limit, slots: BTreeMap::new() }).collect();
        Self { budget, selected, opening, slots: Vec::new(), down: BTreeSet::new(), domains }
    }

    pub fn max_slots(&self) -> Option<usize> {
        self.budget.spec.max_slots.as_ref().map(|share| share.of(self.selected))
    }

    pub fn max_unavailable(&self) -> Option<usize> {
        self.budget.spec.max_unavailable.as_ref().map(|share| share.of(self.selected))
    }

    pub fn unavailable(&self) -> usize {
        self.slots.len() + self.down.len()
    }

    /// The limit that refuses every node that is in service, whatever its domain.
    pub fn reached_overall(&self) -> Option<BudgetLimit<'_, 'a>> {
        self.reached_during(self.opening)
    }

    fn reached_during(&self, opening: Opening) -> Option<BudgetLimit<'_, 'a>> {
        if let Err(cause) = &self.budget.windows {
            Some(BudgetLimit::Invalid { cause })
        } else if let Opening::From(opens) = opening {
            Some(BudgetLimit::WindowClosed { opens })
        } else if let Some(max) = self.max_slots().filter(|max| self.slots.len() >= *max) {
            Some(BudgetLimit::MaxSlots(max))
        } else {
            let max = self.max_unavailable().filter(|max| self.unavailable() >= *max);
            max.map(BudgetLimit::MaxUnavailable)
        }
    }

    fn reached(&self, name: &str, node: &'a Node, opening: Opening) -> Option<BudgetLimit<'_, 'a>> {
        let overall = match self.reached_during(opening) {
            // A slot for a node that is down already makes no more nodes unavailable.
            Some(BudgetLimit::MaxUnavailable(_)) if self.down.contains(name) => None,
            other => other,
        };
        overall.or_else(|| self.domains.iter().find_map(|domain| domain.reached(node)))
    }
}

impl<'a> DomainUsage<'a> {
    /// A node that has moved to another domain since the grant counts in both. A node that has only
    /// gained or lost the label counts in the one domain that it has had.
    fn count(&mut self, slot: CountedSlot<'a>, at_grant: &'a Labels, now: &'a Labels) {
        let domain = self.limit;
        let mut add = |labels| self.slots.entry(domain.value_in(labels)).or_default().push(slot);
        match (at_grant.get(&domain.label), now.get(&domain.label)) {
            (Some(old), Some(new)) if old != new => {
                add(at_grant);
                add(now);
            }
            (Some(_), _) => add(at_grant),
            (None, _) => add(now),
        }
    }

    fn reached(&self, node: &'a Node) -> Option<BudgetLimit<'_, 'a>> {
        let if_reached = |max: Option<NonZeroU32>, used: usize| {
            max.map(|max| max.get() as usize).filter(|max| used >= *max)
        };
        let value = self.limit.value_in(&node.labels);
        if let Some(slots) = self.slots.get(&value) {
            let max = if_reached(self.limit.max_slots, slots.len())?;
            Some(BudgetLimit::DomainSlots { usage: self, value, max })
        } else {
            let max = if_reached(self.limit.max_domains, self.slots.len())?;
            Some(BudgetLimit::MaxDomains { usage: self, max })
        }
    }
}
