//! Copies a limit that is reached into a [`Reason`]. Nothing is decided here.

use super::{BudgetLimit, BudgetUsage, CountedSlot, MAX_LEDGER_ENTRIES, Quota, Reached};
use crate::model::budget::Domain;
use crate::planner::reason::{BusyDomain, Holders, Limit, Names, Reason, Scope};

/// How many holders or domains a reason names.
const NAMED: usize = 3;
const UNAVAILABLE_NAMED: usize = 5;

impl Reached<'_, '_> {
    pub fn reason(self) -> Reason {
        let limit = match self {
            Self::LedgerFull => Limit::LedgerFull { limit: MAX_LEDGER_ENTRIES },
            Self::Quota(Quota { rollout, compartment, size, slots, .. }) => Limit::RolloutBudget {
                rollout: rollout.name().to_owned(),
                scope: match compartment.map(|index| rollout.compartment_name(index)) {
                    None => Scope::AllNodes,
                    Some(None) => Scope::OutsideCompartments,
                    Some(Some(name)) => Scope::Compartment(name.to_owned()),
                },
                limit: *size,
                holders: holders(slots),
            },
            Self::DeletedRollout { holder } => Limit::DeletedRollout { holder: holder.to_owned() },
            Self::RequestSlot { holder } => Limit::RequestSlot { holder: holder.to_owned() },
            Self::Budget(usage, limit) => budget_limit(usage, limit),
        };
        limit.into()
    }
}

fn budget_limit(usage: &BudgetUsage, limit: BudgetLimit) -> Limit {
    let budget = usage.budget.name.clone();
    match limit {
        BudgetLimit::Invalid { cause } => Limit::InvalidBudget { budget, cause: cause.to_owned() },
        BudgetLimit::WindowClosed { opens } => Limit::WindowClosed { budget, opens },
        BudgetLimit::MaxSlots(limit) => {
            Limit::MaxSlots { budget, limit, holders: holders(&usage.slots) }
        }
        BudgetLimit::MaxUnavailable(limit) => {
            let nodes = usage.down.iter().copied().chain(usage.slots.iter().map(|slot| slot.node));
            Limit::MaxUnavailable { budget, limit, nodes: Names::first(UNAVAILABLE_NAMED, nodes) }
        }
        BudgetLimit::DomainSlots { usage, value, max } => {
            let slots = usage.slots.get(&value).map(Vec::as_slice).unwrap_or_default();
            Limit::DomainSlots {
                budget,
                limit: max,
                domain: busy_domain(usage.limit, value, slots),
            }
        }
        BudgetLimit::MaxDomains { usage, max } => {
            // The domains with a stuck node come first, since only an operator can free them.
            let mut busy: Vec<_> = usage.slots.iter().collect();
            busy.sort_by_key(|(_, slots)| !slots.iter().any(|slot| slot.is_stuck));
            let named = busy.into_iter().take(NAMED);
            let domains = named.map(|(value, slots)| busy_domain(usage.limit, *value, slots));
            Limit::MaxDomains { budget, limit: max, domains: domains.collect() }
        }
    }
}

fn holders(slots: &[CountedSlot]) -> Holders {
    Holders {
        names: Names::first(NAMED, slots.iter().map(|slot| slot.node)),
        are_stuck: !slots.is_empty() && slots.iter().all(|slot| slot.is_stuck),
    }
}

/// One stuck node keeps its whole domain in use, so if there are any, only they are named.
fn busy_domain(domain: &Domain, value: Option<&str>, slots: &[CountedSlot]) -> BusyDomain {
    let stuck: Vec<_> = slots.iter().copied().filter(|slot| slot.is_stuck).collect();
    let named = if stuck.is_empty() { slots } else { &stuck };
    BusyDomain { name: domain.name(value), holders: holders(named) }
}
