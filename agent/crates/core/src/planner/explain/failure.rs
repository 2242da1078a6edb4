//! What an operator must do about a node whose job has failed.

use crate::model::node_state::{Job, Status};
use crate::model::wait::WaitCode;
use crate::planner::eligibility;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::reason::{JobFailure, Reason, Stop};

/// `job` is the failed job in `status`.
pub fn reason(fleet: &Fleet, name: &str, node: &Node, status: &Status, job: &Job) -> Reason {
    let failure = JobFailure::from(job);
    if job.reboots {
        let blocked = eligibility::after_claim(&fleet.rollout_or_stand_in(&job.rollout), node);
        return blocked.or_else(|| Reason::from_agent(status)).unwrap_or(Reason::JobRunning);
    }
    if let Some(cause) = edit_blocker(fleet, node, job) {
        return Reason::EditBlocked { failure, cause: cause.into() };
    }
    if status.waiting_code == Some(WaitCode::HardwareLost) {
        Reason::HardwareLost { node: name.to_owned(), failure }
    } else if fleet.is_deleted(&job.rollout) {
        Reason::RolloutDeleted { node: name.to_owned(), failure }
    } else {
        Reason::JobFailed { node: name.to_owned(), failure }
    }
}

/// What keeps an edit of the job's Rollout from taking the job over, if there has been an edit.
fn edit_blocker(fleet: &Fleet, node: &Node, job: &Job) -> Option<Reason> {
    if let Some(invalid) = fleet.invalid.get(&job.rollout) {
        let (rollout, cause) = (job.rollout.clone(), invalid.cause.clone());
        return Some(Reason::InvalidRollout { rollout, cause });
    }
    let edited = fleet.rollout(&job.rollout).filter(|rollout| !rollout.is_current(job))?;
    if edited.spec.paused {
        return Some(Stop::Paused.reason(edited.name()));
    }
    eligibility::after_claim(edited, node)
}
