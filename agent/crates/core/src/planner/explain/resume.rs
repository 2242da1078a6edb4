//! What `agent fleet resume` says of a Rollout that a pause was not all that stopped.

use super::progress::Progress;
use super::rollout_status;
use super::stored_status::StoredStatus;
use crate::model::command::NODES_NAMED;
use crate::model::rollout_status::Phase;
use crate::planner;
use crate::planner::fleet::Fleet;
use crate::text::first_few;

/// Why the Rollout is halted, and what lifts that. `None` if it is not.
pub fn halt(fleet: &Fleet, name: &str) -> Option<String> {
    let rollout = fleet.rollout(name)?;
    let nodes = planner::plan(fleet).progress.remove(name)?;
    if rollout_status::of(fleet, rollout, &nodes, &StoredStatus::default()).phase != Phase::Halted {
        return None;
    }
    let failed =
        nodes.iter().filter(|(_, node)| matches!(node, Progress::Failed(_) | Progress::Lost(_)));
    let failed: Vec<_> = failed.map(|(node, _)| node).collect();
    Some(format!(
        "it is still halted: {} failed or lost ({}), and failureLimit is {}. A node that is set aside still counts. \
         To lift the halt, run `agent fleet retry {name}`, `agent fleet rollback {name}` or \
         `agent fleet quarantine NODE --reason TEXT`, or raise failureLimit",
        failed.len(),
        first_few(failed.iter(), NODES_NAMED),
        rollout.spec.failure_limit,
    ))
}
