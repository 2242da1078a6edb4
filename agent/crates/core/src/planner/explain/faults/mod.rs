//! The view behind `agent fleet faults`: which nodes, GPUs and groups of nodes fail most.
//!
//! | Module | Owns |
//! |---|---|
//! | [`tally`] | the sums that every row has |
//! | [`ranking`] | the rows for nodes and GPUs |
//! | [`groups`] | the rows for faults, drivers and labels, with their rates |

pub mod groups;
pub mod ranking;
pub mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;

use self::groups::{GroupBy, Grouping, UnknownLabel};
use self::ranking::{GpuRow, NodeRow};
use self::tally::Counted;
use crate::model::fault_summary::FaultSummary;
use crate::model::finding::Severity;
use crate::model::period::Period;
use crate::model::selection::Labels;
use crate::model::time::Moment;
use crate::planner::fleet::Fleet;

/// The summary in each NodeState that has one, by name.
pub type Summaries = BTreeMap<String, FaultSummary>;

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

/// The nodes whose faults the report may not have in full.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gaps<'a> {
    /// The summary had no room for all of the period.
    pub cut_short: Vec<&'a str>,
    /// The summary is counted, but the agent has missed its heartbeats since.
    pub silent: Vec<&'a str>,
    /// The agent reports no summary: it or the CRD is too old.
    pub without_summary: Vec<&'a str>,
    /// No agent has reported.
    pub unreported: Vec<&'a str>,
}

/// A node that has a summary, with its faults in the period.
struct ReportingNode<'a> {
    name: &'a str,
    labels: &'a Labels,
    /// Each driver that it is known to have run in the period. `None` stands for no driver.
    drivers: Vec<Option<&'a str>>,
    faults: Vec<Counted<'a>>,
}

pub fn report<'a>(
    fleet: &'a Fleet,
    summaries: &'a Summaries,
    period: Period,
    group_by: &[GroupBy],
) -> Result<Report<'a>, UnknownLabel> {
    let since = fleet.now.minus(period.get());
    let (nodes, gaps) = reporting_nodes(fleet, summaries, since);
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

fn reporting_nodes<'a>(
    fleet: &'a Fleet,
    summaries: &'a Summaries,
    since: Moment,
) -> (Vec<ReportingNode<'a>>, Gaps<'a>) {
    let (mut nodes, mut gaps) = (Vec::new(), Gaps::default());
    for (name, node) in &fleet.nodes {
        let Some((state, status)) = fleet.report(name, &node.uid) else {
            gaps.unreported.push(name);
            continue;
        };
        let Some(summary) = summaries.get(name) else {
            gaps.without_summary.push(name);
            continue;
        };
        if summary.is_cut_short(since) {
            gaps.cut_short.push(name);
        }
        if fleet.has_missed_heartbeats(state, status) {
            gaps.silent.push(name);
        }
        let former = summary.former_drivers.iter().filter(|driver| driver.until >= since);
        let former = former.map(|driver| Some(driver.version.as_str()));
        let faults = summary.entries.iter().filter_map(|entry| Counted::since(since, name, entry));
        nodes.push(ReportingNode {
            name,
            labels: &node.labels,
            drivers: former.chain([status.driver_version.as_deref()]).collect(),
            faults: faults.collect(),
        });
    }
    (nodes, gaps)
}
