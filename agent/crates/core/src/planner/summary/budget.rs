//! A Budget's status: the sum, and who uses it.

use std::collections::BTreeMap;

use super::condition;
use super::reported::Reported;
use crate::model::budget::{Status, Use};
use crate::model::time::Moment;
use crate::planner::limits::{Usage, User, domain_name};
use crate::planner::windows::Opening;
use crate::text::count;

const NAMED: usize = 20;

pub fn of_budget(usage: &Usage, stored: &Reported<Status>, now: Moment) -> Status {
    let using = |name: String, users: &[User]| Use {
        name,
        slots: users.len(),
        nodes: users.iter().take(NAMED).map(|it| it.node.to_owned()).collect(),
    };
    let mut by_rollout = BTreeMap::<_, Vec<_>>::new();
    for user in &usage.users {
        by_rollout.entry(user.rollout).or_default().push(*user);
    }
    let domains = usage.domains.iter().flat_map(|(domain, all)| {
        all.iter().take(NAMED).map(|(value, users)| using(domain_name(domain, value), users))
    });

    let refusal = usage.general_refusal();
    let reason = match (&usage.rule.schedule, usage.opening, &refusal) {
        (Err(_), ..) => "InvalidSpec",
        (_, Opening::From(_), _) => "Closed",
        (.., Some(_)) => "Full",
        (.., None) => "Open",
    };
    let message = refusal.map_or_else(
        || {
            format!(
                "{} held, {} unavailable",
                count(usage.users.len(), "slot"),
                count(usage.unavailable(), "node")
            )
        },
        |it| format!("nodes wait for {it}"),
    );
    let ready = ("Ready", usage.rule.schedule.is_ok(), reason, message);
    Status {
        observed_generation: stored.generation,
        selected: usage.selected,
        slots: usage.users.len(),
        max_slots: usage.max_slots(),
        unavailable: usage.unavailable(),
        max_unavailable: usage.max_unavailable(),
        used_by: by_rollout
            .iter()
            .take(NAMED)
            .map(|(name, users)| using((*name).to_owned(), users))
            .collect(),
        unavailable_nodes: usage.down.iter().take(NAMED).map(|it| (*it).to_owned()).collect(),
        domains: domains.collect(),
        window_opens: if let Opening::From(at) = usage.opening { Some(at) } else { None },
        window_closes: if let Opening::Until(at) = usage.opening { Some(at) } else { None },
        conditions: vec![condition(ready, &stored.status.conditions, stored.generation, now)],
    }
}
