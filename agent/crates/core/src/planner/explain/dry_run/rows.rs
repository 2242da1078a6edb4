//! Puts each of a Rollout's nodes in exactly one row of its plan, so that the rows add up.

use std::collections::BTreeMap;

use super::simulation::{self, Outcome};
use crate::planner::eligibility;
use crate::planner::explain::progress::{Progress, RolloutProgress};
use crate::planner::fleet::Fleet;
use crate::planner::reason::Reason;
use crate::planner::validated::ValidRollout;

#[derive(PartialEq, Eq)]
pub enum Row {
    Change,
    Done,
    Ignored,
    Blocked(String),
}

/// `undrainable` has what would hold up the drain, by node.
pub fn by_node<'a>(
    fleet: &Fleet,
    rollout: &ValidRollout,
    progress: &RolloutProgress<'a>,
    outcome: &Outcome<'a>,
    undrainable: &BTreeMap<String, String>,
) -> BTreeMap<&'a str, Row> {
    let going = outcome.under_way.iter().chain(outcome.batches.iter().flatten());
    let mut rows: BTreeMap<_, _> = going.map(|name| (*name, Row::Change)).collect();
    let stranded: BTreeMap<_, _> =
        outcome.stranded.iter().map(|(name, reason)| (*name, reason)).collect();
    for (name, progress) in progress {
        // What blocks a node now comes before its drain, and that before a limit.
        let row = || {
            of_settled(progress)
                .or_else(|| of_waiting(fleet, rollout, name))
                .or_else(|| undrainable.get(*name).cloned().map(Row::Blocked))
                .unwrap_or_else(|| {
                    let reason = stranded.get(name).copied().or(progress.reason());
                    Row::Blocked(reason.unwrap_or(&Reason::Queued).to_string())
                })
        };
        rows.entry(name).or_insert_with(row);
    }
    rows
}

/// The row of a node whose progress already says why it would not go.
fn of_settled(progress: &Progress) -> Option<Row> {
    match progress {
        Progress::Done => Some(Row::Done),
        Progress::Ignored(_) => Some(Row::Ignored),
        Progress::Blocked(reason) => Some(Row::Blocked(reason.to_string())),
        Progress::Failed(reason) | Progress::Lost(reason) => {
            Some(Row::Blocked(format!("{}: {reason}", progress.state())))
        }
        Progress::Queued | Progress::Waiting(_) | Progress::InProgress(_) => None,
    }
}

/// The row of a node whose present wait hides that it is finished, or that it could not go afterwards.
fn of_waiting(fleet: &Fleet, rollout: &ValidRollout, name: &str) -> Option<Row> {
    let node = fleet.nodes.get(name)?;
    let (_, status) = fleet.report(name, &node.uid)?;
    if rollout.is_done(status) {
        return Some(Row::Done);
    }
    if let Some(job) = simulation::failed_job_in_the_way(rollout, status) {
        let other = &job.rollout;
        return Some(Row::Blocked(format!(
            "its job for {other} has failed; see `agent fleet why`"
        )));
    }
    let reason = eligibility::before_claim(fleet, rollout, name, node)?;
    Some(Row::Blocked(reason.to_string()))
}
