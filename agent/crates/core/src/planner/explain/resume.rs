//! What `agent fleet resume` says of a Rollout that a pause was not all that stopped.

use super::rollout_status;
use crate::model::command::NODES_NAMED;
use crate::model::rollout_status::Phase;
use crate::planner;
use crate::planner::fleet::Fleet;
use crate::planner::steering::Rollback;
use crate::text::first_few;

/// Why the Rollout is halted, and what lifts that. `None` if it is not.
pub fn halt(fleet: &Fleet, name: &str) -> Option<String> {
    let rollout = fleet.rollout(name)?;
    let nodes = planner::plan(fleet).progress.remove(name)?;
    if rollout_status::phase_of(fleet, rollout, &nodes) != Phase::Halted {
        return None;
    }
    let failed = rollout_status::failures(fleet, rollout, &nodes);
    let rollback = if Rollback::is_on_offer(rollout) {
        format!(", `agent fleet rollback {name}`")
    } else {
        String::new()
    };
    Some(format!(
        "it is still halted: {} failed or lost ({}), and failureLimit is {}. A node that is set aside still counts. \
         To lift the halt, run `agent fleet retry {name}`{rollback} or \
         `agent fleet quarantine NODE --reason TEXT`, or raise failureLimit",
        failed.len(),
        first_few(failed.iter().map(|(node, _)| node), NODES_NAMED),
        rollout.spec.failure_limit,
    ))
}
