//! What needs an operator now. The controller's Events, log and metrics all come from [`firing`].
//!
//! It reads only the cluster's objects, so a command line client finds the same alerts. The one
//! exception is `maxPerHour`, which a client knows of only while it keeps a node waiting.

mod alert;
pub mod announcer;
mod caps;
mod overdue;

pub use self::alert::{Alert, AlertKind};
use super::progress::RolloutProgress;
use super::rollout_status;
use crate::model::command::NODES_NAMED;
use crate::model::rollout_status::Phase;
use crate::planner::Plan;
use crate::planner::fleet::Fleet;
use crate::planner::steering::Rollback;
use crate::planner::validated::ValidRollout;
use crate::text::first_few;

/// The most urgent kind comes first.
pub fn firing(fleet: &Fleet, plan: &Plan) -> Vec<Alert> {
    let halts = (fleet.rollouts.iter())
        .filter_map(|rollout| halt(fleet, rollout, plan.progress.get(rollout.name())?));
    let mut alerts: Vec<_> = halts.collect();
    alerts.extend(caps::reached(fleet, plan));
    alerts.extend(overdue::all(fleet, plan));
    alerts.sort_by_key(|alert| alert.kind);
    alerts
}

fn halt(fleet: &Fleet, rollout: &ValidRollout, nodes: &RolloutProgress) -> Option<Alert> {
    if rollout_status::phase_of(fleet, rollout, nodes) != Phase::Halted {
        return None;
    }
    let failed = rollout_status::failures(fleet, rollout, nodes);
    let (first, reason) = failed.first()?;
    let (name, limit) = (rollout.name(), rollout.spec.failure_limit);
    let names = first_few(failed.iter().map(|(name, _)| name), NODES_NAMED);
    // No object records when a job failed, so the halt is dated by the last slot that led to it.
    let slots = fleet.ledger.all().filter(|slot| {
        slot.rollout == name && failed.binary_search_by_key(&&*slot.node, |(name, _)| name).is_ok()
    });
    let rollback = if Rollback::is_on_offer(rollout) {
        format!(". If the packages are at fault, run `agent fleet rollback {name}`")
    } else {
        String::new()
    };
    Some(Alert {
        kind: AlertKind::RolloutHalted,
        rollout: Some(name.to_owned()),
        nodes: failed.iter().map(|(name, _)| (*name).to_owned()).collect(),
        since: slots.map(|slot| slot.since).max(),
        message: format!(
            "the Rollout {name} is halted, with failureLimit {limit} and {} failed or lost ({names}); on {first}, {reason}{rollback}",
            failed.len()
        ),
    })
}
