//! Which Rollouts a NodeState carries.

use super::eligibility;
use super::fleet::{Node, State};
use super::policy::MAX_DOCUMENT_BYTES;
use super::queue::Queue;
use super::situation::Situation;
use crate::model::node_state::{JobState, Work};

/// Those that the node has been called up for and has not done, the first to do first.
pub fn of(
    situation: &Situation,
    queue: &Queue,
    (name, node): (&str, &Node),
    state: &State,
) -> Vec<Work> {
    let fleet = situation.fleet;
    let Some((_, status)) = fleet.report(name, &node.uid) else { return Vec::new() };
    let (job, has_failed) = (status.job.as_ref(), status.job_in(JobState::Failed).is_some());
    let is_committed = status.under_way || has_failed || situation.holder(name, node).is_some();
    let mut all = Vec::new();
    let mut is_outranked = false;
    for policy in situation.by_precedence.iter().filter(|it| it.selects(&node.labels)) {
        let given = state.spec.work.iter().find(|it| it.rollout == policy.name());
        let is_job = job.is_some_and(|job| job.rollout == policy.name());
        if policy.is_done(status) || eligibility::ownership(fleet, policy, name, node).is_some() {
            continue;
        }
        let obstacle = if status.under_way {
            eligibility::after_claim(policy, node)
        } else {
            eligibility::on_node(fleet, policy, name, node)
        };
        let is_stopped = obstacle.is_some()
            || situation.stoppage(policy, status.under_way || has_failed).is_some();
        // Only a failed job may be taken over. Any other work needs a slot of its own, or it would
        // slip past a window, or into a batch that it was not part of.
        let is_next_job = status.under_way
            && !has_failed
            && job.is_some_and(|it| it.id.as_ref() != Some(&policy.work.id));
        let takes_over = has_failed
            && status.packages.iter().any(|had| {
                had.settings.is_none() && policy.spec.packages.iter().any(|it| *it.name == had.name)
            });
        if given.is_some() || is_job || takes_over || queue.calls(name, policy) {
            let since = given.filter(|it| it.id == policy.work.id).map_or(fleet.now, |it| it.since);
            let held = is_stopped || is_next_job || (is_outranked && !is_committed);
            all.push(Work { since, held, ..policy.work.clone() });
        }
        is_outranked |= !is_stopped;
    }
    fit(all, job.map(|job| job.rollout.as_str()))
}

/// Leaves some out, until the object is small enough to store: first what is held, and then the
/// last. They are called up again later.
fn fit(mut all: Vec<Work>, job: Option<&str>) -> Vec<Work> {
    while all.iter().map(|it| it.document.len()).sum::<usize>() > 2 * MAX_DOCUMENT_BYTES {
        let spare = all.iter().enumerate().filter(|(_, it)| Some(it.rollout.as_str()) != job);
        let Some((least, _)) = spare.max_by_key(|(_, it)| it.held) else { break };
        all.remove(least);
    }
    all
}
