//! Which Rollouts a NodeState carries, and which of them the node may start.

use super::batches;
use super::queue::Queue;
use super::scheduler::Scheduler;
use super::stops::Start;
use crate::model::node_state::{JobState, Status, Work};
use crate::planner::fleet::{Node, State};
use crate::planner::validated::{MAX_STORED_BYTES, ValidRollout};
use crate::planner::{eligibility, quarantine, recording};

/// The Rollouts that the node has been queued for and has not done, in the order to do them in.
///
/// A Rollout that must wait is marked `held` and not removed, so that the node keeps what it has
/// prepared.
pub fn work_for(
    scheduler: &Scheduler,
    queue: &Queue,
    name: &str,
    node: &Node,
    state: &State,
) -> Vec<Work> {
    let fleet = scheduler.context.fleet;
    let Some((_, status)) = fleet.report(name, &node.uid) else { return Vec::new() };
    let job = status.job.as_ref();
    let has_failed = status.job_in(JobState::Failed).is_some();
    let start = if has_failed { Start::Recovery } else { Start::of(status) };
    let has_begun = start == Start::Recovery || scheduler.context.holder(name, node).is_some();

    let mut all_work = Vec::new();
    let mut is_outranked = false;
    for rollout in &scheduler.by_priority {
        if !rollout.has_work_on(&node.labels, status)
            || eligibility::package_conflict(fleet, rollout, name, node).is_some()
        {
            continue;
        }
        if recording::is_awaited(fleet, rollout) {
            // The node keeps the document that it has, and starts nothing for the moment.
            let earlier = state.spec.work.iter().find(|work| work.rollout == rollout.name());
            all_work.extend(
                earlier.map(|work| (Work { held: true, ..work.clone() }, work.document.len())),
            );
            is_outranked = true;
            continue;
        }
        if rollout.calls_off_job(status) {
            continue;
        }
        let blocked_reason = if status.under_way {
            eligibility::after_claim(rollout, node)
        } else {
            eligibility::node_blocker(fleet, rollout, name, node)
        };
        // Even `prepare` runs new scripts, so no other node is sent them ahead of a promotion.
        let is_for_canaries = !status.under_way
            && batches::of_canaries(fleet, &scheduler.batches, rollout, name, node).is_some_and(
                |canaries| {
                    !canaries.members.contains_key(name)
                        || scheduler.context.holder(name, node).is_none()
                },
            );
        let is_stopped = blocked_reason.is_some()
            || scheduler.stops.of(rollout, start).is_some()
            || (is_for_canaries && scheduler.is_behind_canaries(rollout, name, node));
        // Only a failed job may be taken over. Any other work needs a slot of its own, or it would
        // slip past a window, or into a batch that it was not part of.
        let needs_own_slot =
            status.under_way && !has_failed && job.is_some_and(|job| !rollout.is_current(job));
        // Someone may be working on a failed node that they have quarantined, so only a retry moves it.
        let awaits_release = has_failed
            && !rollout.spec.include_quarantined
            && quarantine::is_by_operator(fleet, name);
        let was_due = if is_for_canaries {
            rollout.delivered_to(&state.spec).is_some()
        } else {
            state.spec.work.iter().any(|work| work.rollout == rollout.name())
                || job.is_some_and(|job| job.rollout == rollout.name())
                || (has_failed && can_take_over(rollout, status))
        };
        let is_due = was_due || queue.contains(name, rollout);
        if is_due && let Some(work) = rollout.work() {
            let held =
                is_stopped || needs_own_slot || awaits_release || (is_outranked && !has_begun);
            // The time that a node has to prepare starts again when its work is no longer held.
            let delivered = rollout.delivered_to(&state.spec).filter(|work| held || !work.held);
            let since = delivered.map_or(fleet.now, |work| work.since);
            let work = Work { since, held, ..work.clone() };
            all_work.push((work, rollout.document_bytes()));
        }
        is_outranked |= !is_stopped;
    }
    shrink_to_fit(all_work, job.map(|job| job.rollout.as_str()))
}

/// Whether the Rollout has a package that the node's failed job has left unverified.
pub fn can_take_over(rollout: &ValidRollout, status: &Status) -> bool {
    let mut unverified = status.packages.iter().filter(|package| package.settings.is_none());
    unverified.any(|package| rollout.has_package(&package.name))
}

/// Drops work until the NodeState is small enough to store: first what is held, and then the last.
/// The Rollout of the current job always stays, and the others are queued again later.
fn shrink_to_fit(mut with_sizes: Vec<(Work, usize)>, current: Option<&str>) -> Vec<Work> {
    while with_sizes.iter().map(|(_, bytes)| bytes).sum::<usize>() > MAX_STORED_BYTES {
        let all_work = with_sizes.iter().map(|(work, _)| work).enumerate();
        let others = all_work.filter(|(_, work)| Some(&*work.rollout) != current);
        let Some((index, _)) = others.max_by_key(|(_, work)| work.held) else { break };
        with_sizes.remove(index);
    }
    with_sizes.into_iter().map(|(work, _)| work).collect()
}
