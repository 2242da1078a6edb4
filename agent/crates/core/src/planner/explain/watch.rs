//! The view behind `agent fleet watch`: one Rollout at one moment.

use std::collections::BTreeSet;

use serde::Serialize;

use super::dry_run::simulation;
use super::progress::{self, Progress, RolloutProgress};
use super::slots::Row;
use super::stored_status::StoredStatus;
use super::{revisions, rollout_status, selectors};
use crate::model::rollout_status::{Batch, Counts, Phase};
use crate::planner;
use crate::planner::fleet::Fleet;
use crate::planner::reason::Reason;
use crate::planner::validated::ValidRollout;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Frame<'a> {
    pub rollout: &'a str,
    pub phase: Phase,
    pub counts: Counts,
    pub batches: Vec<Batch>,
    pub holders: Vec<Row<'a>>,
    /// While no node holds a slot: the node that most needs attention, and its reason.
    pub waiting_for: Option<String>,
    pub seconds_left: Option<u64>,
    pub warnings: Vec<String>,
    /// The caller sets this while it cannot reach the cluster. The rest is then as it was last seen.
    pub error: Option<String>,
}

pub fn frame<'a>(fleet: &'a Fleet, rollout: &'a ValidRollout) -> Frame<'a> {
    let name = rollout.name();
    let mut plan = planner::plan(fleet);
    let nodes = plan.progress.remove(name).unwrap_or_default();
    let status = rollout_status::of(fleet, rollout, &nodes, &StoredStatus::default());
    let holders = plan.holders.iter().filter(|holder| holder.rollout_name == name);
    let holders: Vec<_> = holders.map(|holder| Row::of_holder(fleet, holder)).collect();
    let time_left = match status.phase {
        Phase::InProgress | Phase::Waiting => {
            let outcome = simulation::run(fleet, rollout, &BTreeSet::new());
            // Nobody can say when a promotion will come.
            outcome.time_left.filter(|_| outcome.canaries.is_none())
        }
        Phase::Complete | Phase::Paused | Phase::Halted | Phase::Blocked => None,
    };
    let mut warnings = selectors::warnings(fleet, rollout);
    warnings.extend(revisions::unknown_promotion(rollout));
    Frame {
        rollout: name,
        phase: status.phase,
        counts: status.counts,
        batches: status.batches,
        waiting_for: if holders.is_empty() { most_urgent(fleet, name, &nodes) } else { None },
        holders,
        seconds_left: time_left.map(|time| time.as_secs()),
        warnings,
        error: None,
    }
}

pub(super) fn most_urgent(fleet: &Fleet, rollout: &str, nodes: &RolloutProgress) -> Option<String> {
    let (node, progress) = nodes.iter().min_by_key(|(_, progress)| match progress {
        Progress::Failed(_) | Progress::Lost(_) => 0,
        Progress::Waiting(_) | Progress::InProgress(_) => 1,
        Progress::Queued | Progress::Blocked(_) => 2,
        Progress::Done | Progress::Ignored(_) => 3,
    })?;
    match progress {
        Progress::Done | Progress::Ignored(_) => None,
        // This is the whole Rollout's wait, and names the nodes that matter.
        Progress::Waiting(reason @ Reason::Canaries { .. }) => Some(reason.to_string()),
        _ => Some(format!("{node}: {}", progress::exact_reason(fleet, rollout, node, progress)?)),
    }
}
