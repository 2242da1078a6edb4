//! A Budget's status: how much of it is in use, and by whom. Its size does not grow with the fleet.

use std::collections::BTreeMap;

use super::stored_status::{NewCondition, StoredStatus};
use crate::model::budget::{Status, Use};
use crate::model::time::Moment;
use crate::planner::protocol::limits::{BudgetLimit, BudgetUsage, CountedSlot, Reached};
use crate::text::count;

/// The most entries in each list.
const NAMED: usize = 20;

pub fn of(usage: &BudgetUsage, stored: &StoredStatus<Status>, now: Moment) -> Status {
    let mut by_rollout = BTreeMap::<_, Vec<_>>::new();
    for slot in &usage.slots {
        by_rollout.entry(slot.rollout).or_default().push(*slot);
    }
    let used_by = by_rollout.iter().map(|(name, slots)| use_of((*name).to_owned(), slots));
    let domains = usage.domains.iter().flat_map(|domain| {
        let named = domain.slots.iter().take(NAMED);
        named.map(|(value, slots)| use_of(domain.limit.name(*value), slots))
    });
    Status {
        observed_generation: stored.generation,
        selected: usage.selected,
        slots: usage.slots.len(),
        max_slots: usage.max_slots(),
        unavailable: usage.unavailable(),
        max_unavailable: usage.max_unavailable(),
        used_by: used_by.take(NAMED).collect(),
        unavailable_nodes: usage.down.iter().take(NAMED).map(|name| (*name).to_owned()).collect(),
        domains: domains.collect(),
        window_opens: usage.opening.opens(),
        window_closes: usage.opening.closes(),
        conditions: vec![ready(usage).replacing(&stored.status.conditions, stored.generation, now)],
    }
}

fn use_of(name: String, slots: &[CountedSlot]) -> Use {
    let nodes = slots.iter().take(NAMED).map(|slot| slot.node.to_owned()).collect();
    Use { name, slots: slots.len(), nodes }
}

fn ready(usage: &BudgetUsage) -> NewCondition<'static> {
    let reached = usage.reached_overall();
    let reason = match reached {
        Some(BudgetLimit::Invalid { .. }) => "InvalidSpec",
        Some(BudgetLimit::WindowClosed { .. }) => "Closed",
        Some(_) => "Full",
        None => "Open",
    };
    let message = match reached {
        Some(limit) => Reached::Budget(usage, limit).reason().to_string(),
        None => format!(
            "{} held, {} unavailable",
            count(usage.slots.len(), "slot"),
            count(usage.unavailable(), "node")
        ),
    };
    NewCondition { kind: "Ready", is_true: usage.budget.windows.is_ok(), reason, message }
}
