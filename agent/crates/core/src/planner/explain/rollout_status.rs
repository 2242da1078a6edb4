//! A Rollout's status: its phase, counts and conditions. Its size does not grow with the fleet.

use super::progress::{Progress, ProgressState, RolloutProgress};
use super::stored_status::{NewCondition, StoredStatus};
use crate::model::command::NODES_NAMED;
use crate::model::ledger;
use crate::model::rollout_status::{Batch, Counts, Phase, Status};
use crate::model::time::Moment;
use crate::planner::counts::MAX_NODES;
use crate::planner::fleet::Fleet;
use crate::planner::reason::Reason;
use crate::planner::schedule::stops;
use crate::planner::validated::ValidRollout;
use crate::text::join;

pub(super) const SELECTS_NODES: &str = "SelectsNodes";

/// The run is left as it is stored. `run::next` moves it on.
pub fn of(
    fleet: &Fleet,
    rollout: &ValidRollout,
    nodes: &RolloutProgress,
    stored: &StoredStatus<Status>,
) -> Status {
    if nodes.len() > MAX_NODES {
        let cause = format!("it selects {} nodes, and the limit is {MAX_NODES}", nodes.len());
        return of_stopped("TooManyNodes", &cause, stored, fleet.now);
    }
    let counts = count(nodes);
    let phase = phase_of(fleet, rollout, nodes);
    let conditions = [
        ready(fleet, rollout, nodes, &counts, phase),
        taint_not_tolerable(nodes),
        soaked(fleet, rollout, phase),
        selects_nodes(fleet, rollout),
    ];
    let conditions = conditions.map(|condition| {
        condition.replacing(&stored.status.conditions, stored.generation, fleet.now)
    });
    let batches = fleet.ledger.batches.iter().filter(|batch| batch.rollout == rollout.name());
    Status {
        observed_generation: stored.generation,
        phase,
        counts,
        batches: batches.map(batch_status).collect(),
        conditions: conditions.into(),
        run: stored.status.run.clone(),
    }
}

/// The status of a Rollout that is not planned at all.
pub fn of_stopped(reason: &str, cause: &str, stored: &StoredStatus<Status>, now: Moment) -> Status {
    let ready = NewCondition { kind: "Ready", is_true: false, reason, message: cause.to_owned() };
    Status {
        observed_generation: stored.generation,
        phase: Phase::Blocked,
        conditions: vec![ready.replacing(&stored.status.conditions, stored.generation, now)],
        run: stored.status.run.clone(),
        ..Status::default()
    }
}

pub(super) fn count(nodes: &RolloutProgress) -> Counts {
    let mut counts = Counts::default();
    for progress in nodes.values() {
        counts.selected += 1;
        match progress.state() {
            ProgressState::Done => counts.done += 1,
            ProgressState::Ignored => counts.ignored += 1,
            ProgressState::Waiting => counts.waiting += 1,
            ProgressState::Blocked => counts.blocked += 1,
            ProgressState::InProgress => counts.in_progress += 1,
            ProgressState::Failed => counts.failed += 1,
            ProgressState::Lost => counts.lost += 1,
        }
    }
    counts
}

/// The nodes that count against `failureLimit`, by name, each with its reason.
pub(super) fn failures<'n>(
    fleet: &Fleet,
    rollout: &ValidRollout,
    nodes: &'n RolloutProgress,
) -> Vec<(&'n str, &'n Reason)> {
    let failed = nodes.iter().filter_map(|(name, progress)| match progress {
        Progress::Failed(reason) | Progress::Lost(reason) => Some((*name, reason)),
        _ => None,
    });
    failed.filter(|(name, _)| !stops::failed_before_rollback(fleet, rollout, name)).collect()
}

pub fn phase_of(fleet: &Fleet, rollout: &ValidRollout, nodes: &RolloutProgress) -> Phase {
    let counts = count(nodes);
    if counts.done == counts.not_ignored() {
        Phase::Complete
    } else if rollout.spec.paused {
        Phase::Paused
    } else if failures(fleet, rollout, nodes).len() > rollout.spec.failure_limit as usize {
        Phase::Halted
    } else if counts.in_progress > 0 {
        Phase::InProgress
    } else if counts.blocked > 0 && !has_more_to_do(fleet, rollout, nodes, &counts) {
        Phase::Blocked
    } else {
        Phase::Waiting
    }
}

/// Whether the Rollout goes on by itself, whatever its blocked nodes do. A blocked node that holds
/// a slot may be what the others wait for.
fn has_more_to_do(
    fleet: &Fleet,
    rollout: &ValidRollout,
    nodes: &RolloutProgress,
    counts: &Counts,
) -> bool {
    let mut slots = fleet.ledger.slots.iter().filter(|slot| slot.rollout == rollout.name());
    let has_blocked_holder =
        slots.any(|slot| matches!(nodes.get(&*slot.node), Some(Progress::Blocked(_))));
    !has_blocked_holder && (counts.waiting > 0 || is_soaking(fleet, rollout))
}

/// Whether some batch has a soak that is running or still to come.
pub(super) fn is_soaking(fleet: &Fleet, rollout: &ValidRollout) -> bool {
    let has_soak = |batch: &ledger::Batch| {
        let mut owners = rollout.compartments().filter(|index| rollout.owns_batch(*index, batch));
        owners.any(|index| rollout.strategy(index).is_some_and(|strategy| strategy.soak.is_some()))
    };
    fleet
        .ledger
        .batches
        .iter()
        .filter(|batch| has_soak(batch))
        .any(|batch| !batch.members.is_empty() && batch.soak_ends.is_none_or(|end| fleet.now < end))
}

fn soaked(fleet: &Fleet, rollout: &ValidRollout, phase: Phase) -> NewCondition<'static> {
    let (is_true, reason, message) = if phase != Phase::Complete {
        (false, "NotComplete", "some nodes are not done")
    } else if is_soaking(fleet, rollout) {
        (false, "Soaking", "every node is done, and the last batch soaks until its soakEnds")
    } else {
        (true, "Soaked", "every node is done, and no soak is left")
    };
    NewCondition { kind: "Soaked", is_true, reason, message: message.to_owned() }
}

fn selects_nodes(fleet: &Fleet, rollout: &ValidRollout) -> NewCondition<'static> {
    let is_true = fleet.nodes.values().any(|node| rollout.selects(&node.labels));
    let (reason, message) = if is_true {
        ("NodesSelected", "")
    } else {
        ("NoNodeSelected", "spec.nodeSelector matches no node; check its keys and values for case")
    };
    NewCondition { kind: SELECTS_NODES, is_true, reason, message: message.to_owned() }
}

fn batch_status(batch: &ledger::Batch) -> Batch {
    Batch {
        compartment: batch.compartment().unwrap_or_default().to_owned(),
        number: batch.number,
        nodes: batch.members.len(),
        soak_ends: batch.soak_ends,
    }
}

/// The message gives the count, and then the first few drains and nodes that are in trouble.
fn ready(
    fleet: &Fleet,
    rollout: &ValidRollout,
    nodes: &RolloutProgress,
    counts: &Counts,
    phase: Phase,
) -> NewCondition<'static> {
    let slots = fleet.ledger.slots.iter().filter(|slot| slot.rollout == rollout.name());
    let stuck_drains = slots.filter_map(|slot| {
        let grant = fleet.states.get(&slot.node)?.spec.open_grant()?;
        let cause = grant.obstacle.as_ref()?;
        Some(format!("{}: draining since {}: {cause}", slot.node, grant.since))
    });
    let mut message = vec![format!("{} of {} nodes are done", counts.done, counts.not_ignored())];
    message.extend(stuck_drains.take(NODES_NAMED));
    message.extend(describe_first(nodes, |progress| {
        matches!(progress, Progress::Failed(_) | Progress::Lost(_) | Progress::Blocked(_))
    }));
    let reason = match phase {
        Phase::Complete => "Complete",
        Phase::Paused => "Paused",
        Phase::Halted => "Halted",
        Phase::InProgress => "InProgress",
        Phase::Blocked => "Blocked",
        Phase::Waiting => "Waiting",
    };
    let is_true = phase == Phase::Complete;
    NewCondition { kind: "Ready", is_true, reason, message: join(message, "; ") }
}

fn taint_not_tolerable(nodes: &RolloutProgress) -> NewCondition<'static> {
    let tainted = describe_first(nodes, |progress| {
        matches!(progress, Progress::Blocked(Reason::UntoleratedTaint(_)))
    });
    NewCondition {
        kind: "TaintNotTolerable",
        is_true: !tainted.is_empty(),
        reason: if tainted.is_empty() { "AllTolerated" } else { "UntoleratedTaint" },
        message: join(tainted, "; "),
    }
}

/// The first few nodes that `picks` chooses, each with its reason, and a count of the rest.
fn describe_first(nodes: &RolloutProgress, picks: impl Fn(&Progress) -> bool) -> Vec<String> {
    let mut picked = nodes.iter().filter(|(_, progress)| picks(progress));
    let mut lines = Vec::new();
    for (name, progress) in picked.by_ref().take(NODES_NAMED) {
        let reason = progress.reason().map(Reason::to_string).unwrap_or_default();
        lines.push(format!("{name} is {}: {reason}", progress.state()));
    }
    let rest = picked.count();
    if rest > 0 {
        lines.push(format!("and {rest} more"));
    }
    lines
}
