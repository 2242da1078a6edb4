//! Every limit on who may hold a slot, and who is using it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU32;

use super::census::Census;
use super::fleet::{Fleet, Node};
use super::policy::{Part, ValidBudget, ValidRollout};
use super::situation::Situation;
use super::windows::Opening;
use crate::model::budget::Domain;
use crate::model::job_kind::JobKind;
use crate::model::ledger::{Ledger, Slot};
use crate::model::selection::Labels;
use crate::model::time::Moment;
use crate::text::{self, count, first_few};

/// Slots and nodes that are set aside, together. It keeps the ledger well inside what etcd stores.
const MAX_ENTRIES: usize = 1000;
const NAMED: usize = 3;

#[derive(Clone)]
pub struct Limits<'a> {
    quotas: Vec<Quota<'a>>,
    budgets: Vec<Usage<'a>>,
    all: Vec<User<'a>>,
    /// The node that has the one slot for the petitions that no Budget limits.
    petitioner: Option<&'a str>,
    set_aside: usize,
}

/// A slot, as a limit counts it.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub node: &'a str,
    pub rollout: &'a str,
    /// It has failed or is lost, so it will not give the slot up by itself.
    pub is_stuck: bool,
}

/// A Rollout's own budget, or that of one of its parts.
#[derive(Clone)]
pub struct Quota<'a> {
    policy: &'a ValidRollout,
    part: Option<Part>,
    size: usize,
    /// Every slot holder among its nodes, whichever Rollout granted the slot.
    users: Vec<User<'a>>,
    has_job: bool,
    /// What a Budget over all of its nodes allows.
    shared_ceiling: usize,
}

/// How much of a Budget is in use.
#[derive(Clone)]
pub struct Usage<'a> {
    pub rule: &'a ValidBudget,
    pub selected: usize,
    pub opening: Opening,
    pub users: Vec<User<'a>>,
    /// Down or cordoned, with no slot.
    pub down: BTreeSet<&'a str>,
    /// For each of its domain limits: the users, by the label's value.
    pub domains: Vec<(&'a Domain, BTreeMap<&'a str, Vec<User<'a>>>)>,
}

/// It is put into words only if someone asks.
pub enum Refusal<'l, 'a> {
    LedgerFull,
    Quota(&'l Quota<'a>),
    /// What is left of a Rollout that has gone is finished one node at a time.
    Departed(&'a str),
    Petitioner(&'a str),
    Invalid(&'a ValidBudget, &'a str),
    Closed(&'a ValidBudget, Moment),
    Slots(&'l Usage<'a>, usize),
    Unavailable(&'l Usage<'a>, usize),
    InDomain(&'a ValidBudget, &'a Domain, &'a str, &'l [User<'a>]),
    Domains(&'a ValidBudget, &'a Domain, &'l BTreeMap<&'a str, Vec<User<'a>>>),
}

impl<'a> Limits<'a> {
    /// As if no slot were held. The nodes that hold one are taken to have come back.
    pub fn empty(situation: &Situation<'a, '_>) -> Self {
        let Situation { fleet, census, .. } = *situation;
        let down: Vec<_> = (census.maybe_unavailable.iter())
            .filter(|_| !fleet.budgets.is_empty())
            .filter_map(|name| fleet.nodes.get_key_value(name))
            .filter(|(name, node)| {
                fleet.is_unavailable(name, node) && situation.holder(name, node).is_none()
            })
            .collect();
        let usage = |((rule, selected), opening): ((&'a ValidBudget, &usize), &Opening)| Usage {
            rule,
            selected: *selected,
            opening: *opening,
            users: Vec::new(),
            down: down
                .iter()
                .filter(|(_, it)| rule.selects(&it.labels))
                .map(|(name, _)| name.as_str())
                .collect(),
            domains: rule.spec.domains.iter().map(|it| (it, BTreeMap::new())).collect(),
        };
        Self {
            quotas: fleet
                .rollouts
                .iter()
                .flat_map(|policy| Quota::all_of(policy, census))
                .collect(),
            budgets: fleet
                .budgets
                .iter()
                .zip(&census.budgets)
                .zip(&situation.openings)
                .map(usage)
                .collect(),
            all: Vec::new(),
            petitioner: None,
            set_aside: fleet.ledger.set_aside.len(),
        }
    }

    /// `ledger` is the one that was read, less any slots that are leaving it.
    pub fn of_ledger(situation: &Situation<'a, '_>, ledger: &Ledger) -> Self {
        let mut limits = Self { set_aside: ledger.set_aside.len(), ..Self::empty(situation) };
        let kept: BTreeSet<_> = ledger.slots.iter().map(|slot| slot.number).collect();
        for holder in &situation.holders {
            if kept.contains(&holder.slot.number) {
                limits.count_slot(
                    situation.fleet,
                    holder.slot,
                    holder.rollout,
                    holder.has_failed(),
                );
            } else if let Some(node) =
                holder.node.filter(|node| situation.fleet.is_unavailable(&holder.slot.node, node))
            {
                let budgets = limits.budgets.iter_mut().filter(|it| it.rule.selects(&node.labels));
                budgets.for_each(|it| it.down.extend([holder.slot.node.as_str()]));
            }
        }
        limits
    }

    pub fn into_usage(self) -> Vec<Usage<'a>> {
        self.budgets
    }

    pub fn set_openings(&mut self, openings: impl IntoIterator<Item = Opening>) {
        self.budgets.iter_mut().zip(openings).for_each(|(usage, opening)| usage.opening = opening);
    }

    /// A slot counts wherever its node was at the grant, and wherever it is now.
    pub fn count_slot(
        &mut self,
        fleet: &'a Fleet,
        slot: &'a Slot,
        rollout: &'a str,
        is_stuck: bool,
    ) {
        let now = fleet.node_of(slot).map_or(&slot.labels, |node| &node.labels);
        self.count(User { node: &slot.node, rollout, is_stuck }, [&slot.labels, now]);
    }

    pub fn count_new(&mut self, rollout: &'a str, (name, node): (&'a String, &'a Node)) {
        self.count(User { node: name, rollout, is_stuck: false }, [&node.labels; 2]);
    }

    fn count(&mut self, user: User<'a>, labels: [&'a Labels; 2]) {
        self.all.push(user);
        if JobKind::of(user.rollout).is_requested_by_node()
            && !labels.iter().all(|it| self.is_limited(it))
        {
            self.petitioner = Some(user.node);
        }
        for quota in &mut self.quotas {
            let is_own = user.rollout == quota.policy.name();
            quota.has_job |= is_own;
            if labels.iter().any(|it| (is_own || quota.policy.selects(it)) && quota.covers(it)) {
                quota.users.push(user);
            }
        }
        for usage in
            self.budgets.iter_mut().filter(|it| labels.iter().any(|labels| it.rule.selects(labels)))
        {
            usage.users.push(user);
            usage.down.remove(user.node);
            for (domain, users) in &mut usage.domains {
                let [then, now] = labels.map(|it| it.get(&domain.label).map(String::as_str));
                let values =
                    [then.or(now).or(Some("")), now.filter(|_| then.is_some() && now != then)];
                values.into_iter().flatten().for_each(|it| users.entry(it).or_default().push(user));
            }
        }
    }

    fn is_limited(&self, labels: &Labels) -> bool {
        self.budgets.iter().any(|it| it.rule.limits_slots() && it.rule.selects(labels))
    }

    /// The largest batch that the budgets allow in one part of the Rollout.
    pub fn ceiling(&self, policy: &ValidRollout, part: Part) -> usize {
        let own = self.quotas.iter().filter(|it| it.policy.name() == policy.name());
        own.filter(|it| it.part.is_none_or(|it| it == part))
            .map(|it| it.size.min(it.shared_ceiling))
            .min()
            .unwrap_or(1)
    }

    /// Whether no node at all of the Rollout can have a slot.
    pub fn is_exhausted(&self, policy: &ValidRollout) -> bool {
        let is_whole = |it: &&Quota| it.part.is_none() && it.policy.name() == policy.name();
        self.quotas.iter().filter(is_whole).any(Quota::is_full)
    }

    pub fn refusal(
        &self,
        policy: &ValidRollout,
        (name, node): (&'a String, &'a Node),
    ) -> Option<Refusal<'_, 'a>> {
        let is_own = |it: &Quota| it.policy.name() == policy.name();
        let binds = |it: &&Quota| {
            it.is_full()
                && (is_own(it) || (it.has_job && it.policy.selects(&node.labels)))
                && it.covers(&node.labels)
        };
        let mut budgets = self.budgets.iter().filter(|it| it.rule.selects(&node.labels));
        let without_budget = || {
            if policy.is_petition() {
                return self
                    .petitioner
                    .filter(|_| !self.is_limited(&node.labels))
                    .map(Refusal::Petitioner);
            }
            self.all
                .iter()
                .find(|it| it.rollout == policy.name())
                .map(|it| Refusal::Departed(it.node))
        };
        (budgets.find_map(|usage| usage.refusal(name, node)))
            .or_else(|| self.quotas.iter().find(binds).map(Refusal::Quota))
            .or_else(|| policy.work.id.is_empty().then(without_budget).flatten())
            .or_else(|| {
                (self.all.len() + self.set_aside >= MAX_ENTRIES).then_some(Refusal::LedgerFull)
            })
    }
}

impl<'a> Quota<'a> {
    /// With compartments, a budget that is given caps them all together. One that is left out caps
    /// only the nodes that are in none of them.
    fn all_of(policy: &'a ValidRollout, census: &Census) -> Vec<Self> {
        let shared_ceiling =
            census.shared_ceilings.get(policy.name()).copied().unwrap_or(usize::MAX);
        let quota = |part, size| Self {
            policy,
            part,
            size,
            users: Vec::new(),
            has_job: false,
            shared_ceiling,
        };
        let (budget, compartments) = (&policy.spec.budget, &policy.spec.compartments);
        let rest = Some(Part(compartments.len()))
            .filter(|_| !compartments.is_empty() && !budget.is_given());
        let each = policy
            .parts()
            .zip(compartments)
            .map(|(part, it)| quota(Some(part), it.budget.of(census.in_part(policy, part))));
        each.chain([quota(rest, budget.of(census.selected(policy)))]).collect()
    }

    fn covers(&self, labels: &Labels) -> bool {
        self.part.is_none_or(|part| self.policy.part_of(labels) == part)
    }

    fn is_full(&self) -> bool {
        self.users.len() >= self.size
    }
}

impl<'a> Usage<'a> {
    pub fn max_slots(&self) -> Option<usize> {
        self.rule.spec.max_slots.as_ref().map(|it| it.of(self.selected))
    }

    pub fn max_unavailable(&self) -> Option<usize> {
        self.rule.spec.max_unavailable.as_ref().map(|it| it.of(self.selected))
    }

    pub fn unavailable(&self) -> usize {
        self.users.len() + self.down.len()
    }

    /// What would refuse any node that is in service.
    pub fn general_refusal(&self) -> Option<Refusal<'_, 'a>> {
        self.refusal_outside_domains(false)
    }

    fn refusal_outside_domains(&self, is_down: bool) -> Option<Refusal<'_, 'a>> {
        let slots = self.max_slots().filter(|max| self.users.len() >= *max);
        let unavailable =
            self.max_unavailable().filter(|max| !is_down && self.unavailable() >= *max);
        match (&self.rule.schedule, self.opening) {
            (Err(cause), _) => Some(Refusal::Invalid(self.rule, cause)),
            (_, Opening::From(opens)) => Some(Refusal::Closed(self.rule, opens)),
            _ => slots
                .map(|max| Refusal::Slots(self, max))
                .or(unavailable.map(|max| Refusal::Unavailable(self, max))),
        }
    }

    fn refusal(&self, name: &str, node: &'a Node) -> Option<Refusal<'_, 'a>> {
        let reached = |limit: Option<NonZeroU32>, used: usize| {
            limit.is_some_and(|it| used >= it.get() as usize)
        };
        let in_domain = |(domain, all): &'_ (&'a Domain, BTreeMap<&'a str, Vec<User<'a>>>)| {
            let value = node.labels.get(&domain.label).map_or("", String::as_str);
            match all.get(value) {
                Some(users) => reached(domain.max_slots, users.len()),
                None => reached(domain.max_domains, all.len()),
            }
        };
        self.refusal_outside_domains(self.down.contains(name)).or_else(|| {
            let (domain, all) = self.domains.iter().find(|it| in_domain(it))?;
            let value = node.labels.get(&domain.label).map_or("", String::as_str);
            Some(match all.get(value) {
                Some(users) => Refusal::InDomain(self.rule, domain, value, users),
                None => Refusal::Domains(self.rule, domain, all),
            })
        })
    }
}

/// Those that are stuck come first, since only a person can free their slots.
fn holders(users: &[User]) -> String {
    let stuck: Vec<_> = users.iter().filter(|it| it.is_stuck).map(|it| it.node).collect();
    if !stuck.is_empty() && stuck.len() == users.len() {
        return format!("held by {}, failed or lost", first_few(stuck.iter(), NAMED));
    }
    format!("held by {}", first_few(users.iter().map(|it| it.node), NAMED))
}

pub fn domain_name(domain: &Domain, value: &str) -> String {
    if value.is_empty() {
        format!("no {}", domain.label)
    } else {
        format!("{}={value}", domain.label)
    }
}

/// A domain stays in use for as long as any one of its nodes is stuck.
fn occupancy(domain: &Domain, value: &str, users: &[User]) -> String {
    let stuck: Vec<_> = users.iter().filter(|it| it.is_stuck).map(|it| it.node).collect();
    let name = domain_name(domain, value);
    if stuck.is_empty() {
        format!("{name} is {}", holders(users))
    } else {
        format!("{name} is pinned by {}, failed or lost", first_few(stuck.iter(), NAMED))
    }
}

impl fmt::Display for Refusal<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::LedgerFull => {
                write!(f, "a slot: at most {MAX_ENTRIES} nodes may hold one or be set aside")
            }
            Self::Quota(Quota { policy, part, size, users, .. }) => {
                let place = match part.map(|it| policy.part_name(it)) {
                    None => String::new(),
                    Some("") => " outside its compartments".into(),
                    Some(name) => format!(" in its compartment {name}"),
                };
                write!(
                    f,
                    "a slot: {} allows {}{place}, {}",
                    policy.name(),
                    count(*size, "slot"),
                    holders(users)
                )
            }
            Self::Departed(node) => write!(f, "a slot, held by {node}"),
            Self::Petitioner(node) => write!(
                f,
                "the one slot for repairs and requested reboots outside a Budget, held by {node}"
            ),
            Self::Invalid(rule, cause) => {
                write!(f, "the Budget {} to be corrected: {cause}", rule.name)
            }
            Self::Closed(rule, opens) => {
                write!(f, "a window: the Budget {} opens at {opens}", rule.name)
            }
            Self::Slots(usage, max) => {
                write!(
                    f,
                    "a slot: the Budget {} allows {}, {}",
                    usage.rule.name,
                    count(max, "slot"),
                    holders(&usage.users)
                )
            }
            Self::Unavailable(usage, max) => {
                let nodes: Vec<_> = usage
                    .down
                    .iter()
                    .copied()
                    .chain(usage.users.iter().map(|it| it.node))
                    .collect();
                let (name, max) = (&usage.rule.name, count(max, "unavailable node"));
                write!(
                    f,
                    "room: the Budget {name} allows {max}, and counts {}",
                    first_few(nodes.iter(), NAMED)
                )
            }
            Self::InDomain(rule, domain, value, users) => {
                let max = count(domain.max_slots.map_or(0, NonZeroU32::get) as usize, "slot");
                write!(
                    f,
                    "a slot: the Budget {} allows {max} in a domain, and {}",
                    rule.name,
                    occupancy(domain, value, users)
                )
            }
            Self::Domains(rule, domain, all) => {
                let max = count(domain.max_domains.map_or(0, NonZeroU32::get) as usize, "domain");
                let mut used: Vec<_> = all.iter().collect();
                used.sort_by_key(|(_, users)| !users.iter().any(|it| it.is_stuck));
                let used =
                    used.iter().take(NAMED).map(|(value, users)| occupancy(domain, value, users));
                write!(
                    f,
                    "its domain's turn: the Budget {} allows {max} at a time, and {}",
                    rule.name,
                    text::join(used, "; ")
                )
            }
        }
    }
}
