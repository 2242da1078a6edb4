//! The statuses of Rollouts and Budgets, whose size does not grow with the fleet. Pure.

pub mod budget;
pub mod reported;

use std::collections::BTreeMap;

use self::reported::Reported;

use super::census::MAX_NODES;
use super::eligibility::Obstacle;
use super::fleet::Fleet;
use super::policy::ValidRollout;
use super::standing::Standing;
use crate::model::rollout_status::{Batch, Condition, Counts, Phase, Status};
use crate::model::time::Moment;
use crate::text::join;

const NODES_NAMED: usize = 5;

pub fn of(
    fleet: &Fleet,
    policy: &ValidRollout,
    nodes: &BTreeMap<&str, Standing>,
    stored: &Reported<Status>,
) -> Status {
    if nodes.len() > MAX_NODES {
        let cause = format!("it selects {} nodes, and the limit is {MAX_NODES}", nodes.len());
        return of_stopped("TooManyNodes", &cause, stored, fleet.now);
    }
    let counts = count(nodes);
    let (phase, reason) = match &counts {
        it if it.done + it.ignored == it.selected => (Phase::Complete, "Complete"),
        _ if policy.spec.paused => (Phase::Paused, "Paused"),
        it if it.failed + it.lost > policy.spec.failure_limit => (Phase::Halted, "Halted"),
        it if it.in_progress > 0 => (Phase::InProgress, "InProgress"),
        it if it.blocked > 0 => (Phase::Blocked, "Blocked"),
        _ => (Phase::Waiting, "Waiting"),
    };
    let trouble = |it: &Standing| {
        matches!(it, Standing::Failed(_) | Standing::Lost(_) | Standing::Blocked(_))
    };
    let drains =
        fleet.ledger.slots.iter().filter(|slot| slot.rollout == policy.name()).filter_map(|slot| {
            let grant = fleet.states.get(&slot.node)?.spec.open_grant()?;
            Some(format!(
                "{}: draining since {}: {}",
                slot.node,
                grant.since,
                grant.obstacle.as_ref()?
            ))
        });
    let progress =
        format!("{} of {} nodes are done", counts.done, counts.selected - counts.ignored);
    let message = join(
        [progress].into_iter().chain(drains.take(NODES_NAMED)).chain(name(nodes, trouble)),
        "; ",
    );

    let tainted = name(nodes, |it| matches!(it, Standing::Blocked(Obstacle::Taint(_))));
    let taint_reason = if tainted.is_empty() { "AllTolerated" } else { "UntoleratedTaint" };
    let conditions = [
        ("Ready", phase == Phase::Complete, reason, message),
        ("TaintNotTolerable", !tainted.is_empty(), taint_reason, join(&tainted, "; ")),
    ];
    let conditions =
        conditions.map(|it| condition(it, &stored.status.conditions, stored.generation, fleet.now));
    let batches =
        fleet.ledger.batches.iter().filter(|it| it.rollout == policy.name()).map(|it| Batch {
            compartment: it.compartment.clone(),
            number: it.number,
            nodes: it.members.len(),
            soak_ends: it.soak_ends,
        });
    Status {
        observed_generation: stored.generation,
        phase,
        counts,
        batches: batches.collect(),
        conditions: conditions.into(),
    }
}

/// For a Rollout that is not planned at all.
pub fn of_stopped(reason: &str, cause: &str, stored: &Reported<Status>, now: Moment) -> Status {
    let ready = ("Ready", false, reason, cause.to_owned());
    Status {
        observed_generation: stored.generation,
        phase: Phase::Blocked,
        conditions: vec![condition(ready, &stored.status.conditions, stored.generation, now)],
        ..Status::default()
    }
}

fn count(nodes: &BTreeMap<&str, Standing>) -> Counts {
    let mut counts = Counts::default();
    for standing in nodes.values() {
        counts.selected += 1;
        *match standing {
            Standing::Done => &mut counts.done,
            Standing::Ignored => &mut counts.ignored,
            Standing::Queued | Standing::Waiting(_) => &mut counts.waiting,
            Standing::Blocked(_) => &mut counts.blocked,
            Standing::InProgress(_) => &mut counts.in_progress,
            Standing::Failed(_) => &mut counts.failed,
            Standing::Lost(_) => &mut counts.lost,
        } += 1;
    }
    counts
}

/// The first few nodes that `matches` picks, each with its reason.
fn name(nodes: &BTreeMap<&str, Standing>, matches: impl Fn(&Standing) -> bool) -> Vec<String> {
    let mut picked = nodes.iter().filter(|(_, standing)| matches(standing));
    let describe = |(name, it): (_, &Standing)| {
        format!("{name} is {}: {}", it.word(), it.reason().unwrap_or_default())
    };
    let mut named: Vec<_> = picked.by_ref().take(NODES_NAMED).map(describe).collect();
    named.extend(
        Some(picked.count()).filter(|rest| *rest > 0).map(|rest| format!("and {rest} more")),
    );
    named
}

/// From its type, whether it holds, its reason and its message.
fn condition(
    (kind, holds, reason, message): (&str, bool, &str, String),
    stored: &[Condition],
    generation: i64,
    now: Moment,
) -> Condition {
    let status = if holds { "True" } else { "False" };
    let unchanged = stored.iter().find(|it| it.kind == kind && it.status == status);
    Condition {
        kind: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message,
        observed_generation: generation,
        last_transition_time: unchanged.map_or(now, |it| it.last_transition_time),
    }
}
