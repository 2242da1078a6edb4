//! The view behind `agent fleet faults`: which nodes, GPUs and groups of nodes fail most.
//!
//! | Module | Owns |
//! |---|---|
//! | [`reporting`] | which nodes count, and which may have faults that are missing |
//! | [`totals`] | the sums that every row has |
//! | [`ranking`] | the rows for nodes and GPUs |
//! | [`groups`] | the rows for faults, drivers and labels, with their rates |

pub mod groups;
pub mod ranking;
pub mod reporting;
#[cfg(test)]
mod tests;
pub mod totals;

use serde::Serialize;

use self::groups::{GroupBy, Grouping, UnknownLabel};
use self::ranking::{GpuRow, NodeRow};
use self::reporting::{Gaps, Summaries};
use self::totals::Counted;
use crate::model::finding::Severity;
use crate::model::period::Period;
use crate::model::time::Moment;
use crate::planner::fleet::Fleet;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub since: Moment,
    pub until: Moment,
    /// How many nodes have a summary. No other node is in any count or rate.
    pub reporting: usize,
    /// How many of them had a fatal fault, also on a part that has been replaced since.
    pub with_fatal: usize,
    pub with_warnings: usize,
    /// The nodes that had a fault on a part that they still have, worst first.
    pub nodes: Vec<NodeRow<'a>>,
    /// The GPUs that had a fault, worst first.
    pub gpus: Vec<GpuRow<'a>>,
    pub groupings: Vec<Grouping<'a>>,
    #[serde(flatten)]
    pub gaps: Gaps<'a>,
}

pub fn report<'a>(
    fleet: &'a Fleet,
    summaries: &'a Summaries,
    period: Period,
    group_by: &[GroupBy],
) -> Result<Report<'a>, UnknownLabel> {
    let since = fleet.now.minus(period.get());
    let (nodes, gaps) = reporting::nodes(fleet, summaries, since);
    let groupings = group_by.iter().map(|by| {
        by.check_against(fleet)?;
        Ok(groups::group(&nodes, by))
    });
    let nodes_with = |severity| {
        let has_it = |fault: &Counted| fault.entry.severity == severity;
        nodes.iter().filter(|node| node.faults.iter().any(has_it)).count()
    };
    Ok(Report {
        since,
        until: fleet.now,
        reporting: nodes.len(),
        with_fatal: nodes_with(Severity::Fatal),
        with_warnings: nodes_with(Severity::Warning),
        nodes: ranking::nodes(&nodes),
        gpus: ranking::gpus(&nodes),
        groupings: groupings.collect::<Result<_, _>>()?,
        gaps,
    })
}
