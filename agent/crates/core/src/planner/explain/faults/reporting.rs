//! Finds the nodes that report their faults, and those whose faults may be missing.

use std::collections::BTreeMap;

use serde::Serialize;

use super::totals::Counted;
use crate::model::fault_summary::FaultSummary;
use crate::model::selection::Labels;
use crate::model::time::Moment;
use crate::planner::fleet::Fleet;

/// The summary in each NodeState that has one, by name.
pub type Summaries = BTreeMap<String, FaultSummary>;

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
pub(super) struct ReportingNode<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    /// Each driver that it is known to have run in the period. `None` stands for no driver.
    pub drivers: Vec<Option<&'a str>>,
    pub faults: Vec<Counted<'a>>,
}

pub(super) fn nodes<'a>(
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
