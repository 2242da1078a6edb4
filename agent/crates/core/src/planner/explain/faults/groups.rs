//! Groups the faults by name, driver or label, and sets each group against its size.
//!
//! A group is ranked by the share of its nodes that had a fault, not by how many faults they had. One
//! node that fails daily then does not condemn its rack, and a rack in which each node failed once
//! comes first.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::reporting::ReportingNode;
use super::totals::{Counted, Totals};
use crate::planner::fleet::Fleet;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "by", content = "label", rename_all = "snake_case")]
pub enum GroupBy {
    Fault,
    Driver,
    Label(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no node has the label `{0}`; group by `fault`, `driver` or the key of a label")]
pub struct UnknownLabel(String);

impl FromStr for GroupBy {
    type Err = &'static str;

    /// `label=` tells a label that is called `fault` or `driver` from those words.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("label=").unwrap_or(text)) {
            ("fault", _) => Ok(Self::Fault),
            ("driver", _) => Ok(Self::Driver),
            (_, "") => Err("expected `fault`, `driver` or the key of a label"),
            (_, key) => Ok(Self::Label(key.to_owned())),
        }
    }
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fault => "fault",
            Self::Driver => "driver",
            Self::Label(key) => key,
        })
    }
}

impl GroupBy {
    /// A mistyped label would put every node in one group, and look like an answer.
    pub(super) fn check_against(&self, fleet: &Fleet) -> Result<(), UnknownLabel> {
        match self {
            Self::Label(key) if !fleet.nodes.values().any(|node| node.labels.contains_key(key)) => {
                Err(UnknownLabel(key.clone()))
            }
            _ => Ok(()),
        }
    }

    /// The groups that the node belongs to, each with those of its faults that count there.
    fn split<'a>(&self, node: &ReportingNode<'a>) -> BTreeMap<Option<String>, Vec<Counted<'a>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        match self {
            Self::Fault => {
                for fault in &node.faults {
                    groups.entry(Some(fault.name())).or_default().push(*fault);
                }
            }
            Self::Driver => {
                for driver in &node.drivers {
                    groups.entry(driver.map(str::to_owned)).or_default();
                }
                for fault in &node.faults {
                    groups.entry(fault.entry.driver_version.clone()).or_default().push(*fault);
                }
            }
            Self::Label(key) => {
                groups.insert(node.labels.get(key).cloned(), node.faults.clone());
            }
        }
        groups
    }
}

#[derive(Debug, Serialize)]
pub struct Grouping<'a> {
    #[serde(flatten)]
    pub by: GroupBy,
    /// Worst first.
    pub groups: Vec<Group<'a>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group<'a> {
    /// `None` for the nodes that lack the label, or have no driver.
    pub value: Option<String>,
    /// The nodes that have the label or ran the driver. Any node can have a fault, so there it is all.
    pub size: usize,
    pub with_fatal: Affected,
    pub with_warnings: Affected,
    /// The fatal faults for each node of `size`.
    pub fatal_per_node: f64,
    /// The node with the most faults, which shows when a group's count is all one node's.
    pub worst_node: Option<WorstNode<'a>>,
    #[serde(flatten)]
    pub totals: Totals,
}

/// The nodes of a group that had a fault.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Affected {
    pub nodes: usize,
    /// Their share of the group, from 0 to 1.
    pub rate: f64,
    /// The lowest rate that so few nodes give good evidence for. Groups are sorted by it.
    #[serde(skip)]
    lowest_rate: f64,
}

#[derive(Debug, Serialize)]
pub struct WorstNode<'a> {
    pub name: &'a str,
    pub fatal: u64,
    pub warnings: u64,
}

/// A node of a group, with those of its faults that count there.
type Member<'a> = (&'a str, Vec<Counted<'a>>);

pub(super) fn group<'a>(nodes: &[ReportingNode<'a>], by: &GroupBy) -> Grouping<'a> {
    let mut members = BTreeMap::<_, Vec<Member>>::new();
    for node in nodes {
        for (value, faults) in by.split(node) {
            members.entry(value).or_default().push((node.name, faults));
        }
    }
    let row = |(value, members): (_, Vec<_>)| {
        let size = if *by == GroupBy::Fault { nodes.len() } else { members.len() };
        Group::new(value, size, &members)
    };
    let mut groups: Vec<_> = members.into_iter().map(row).collect();
    groups.sort_by(|a, b| {
        (b.with_fatal.lowest_rate.total_cmp(&a.with_fatal.lowest_rate))
            .then(b.with_warnings.lowest_rate.total_cmp(&a.with_warnings.lowest_rate))
            .then_with(|| a.totals.rank().cmp(&b.totals.rank()))
    });
    Grouping { by: by.clone(), groups }
}

impl<'a> Group<'a> {
    #[expect(clippy::cast_precision_loss, reason = "a rate needs no more than a few digits")]
    fn new(value: Option<String>, size: usize, members: &[Member<'a>]) -> Self {
        let faulty = members.iter().filter(|(_, faults)| !faults.is_empty());
        let faulty: Vec<_> = faulty.map(|(name, faults)| (*name, Totals::of(faults))).collect();
        let affected = |count: fn(&Totals) -> u64| {
            Affected::new(faulty.iter().filter(|(_, totals)| count(totals) > 0).count(), size)
        };
        let worst = faulty.iter().min_by_key(|(_, totals)| totals.rank());
        let all: Vec<_> = members.iter().flat_map(|(_, faults)| faults).copied().collect();
        let totals = Totals::of(&all);
        Self {
            value,
            size,
            with_fatal: affected(|totals| totals.fatal),
            with_warnings: affected(|totals| totals.warnings),
            fatal_per_node: totals.fatal as f64 / size as f64,
            worst_node: worst.map(|&(name, Totals { fatal, warnings, .. })| WorstNode {
                name,
                fatal,
                warnings,
            }),
            totals,
        }
    }
}

impl Affected {
    #[expect(clippy::cast_precision_loss, reason = "a rate needs no more than a few digits")]
    fn new(nodes: usize, size: usize) -> Self {
        let rate = nodes as f64 / size as f64;
        let lowest_rate = if nodes == 0 { 0.0 } else { wilson_lower_bound(rate, size as f64) };
        Self { nodes, rate, lowest_rate }
    }
}

/// The lower end of the Wilson score interval at 95%. It puts 8 nodes of 10 before 1 of 1.
fn wilson_lower_bound(rate: f64, size: f64) -> f64 {
    const Z: f64 = 1.96;
    let spread = Z * Z / size;
    let margin = Z * ((rate * (1.0 - rate) + spread / 4.0) / size).sqrt();
    (rate + spread / 2.0 - margin) / (1.0 + spread)
}
