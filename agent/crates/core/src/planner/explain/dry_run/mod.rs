//! The view behind `agent fleet plan`: all that a Rollout would do, before anything moves.

mod job;
mod rows;
pub(in crate::planner) mod simulation;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use self::rows::Row;
use self::simulation::Outcome;
use super::{selectors, silence};
use crate::job::journal::{Change, Job, Work};
use crate::model::command::NODES_NAMED;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::validated::ValidRollout;
use crate::planner::{self, gpu_time};
use crate::text::{count, first_few};

const SECONDS_PER_HOUR: f64 = 3600.0;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DryRun {
    pub rollout: String,
    /// Each of these nodes is in exactly one of `changes`, `done`, `ignored` and `blocked`.
    pub selected: usize,
    /// Why the Rollout would start nothing now. The rest assumes that this has been dealt with.
    pub stopped: Option<String>,
    pub warnings: Vec<String>,
    pub changes: Vec<ChangedNodes>,
    pub done: Vec<String>,
    pub ignored: Vec<String>,
    pub blocked: Vec<BlockedNodes>,
    /// The selected nodes that someone else has cordoned.
    pub cordoned: Vec<String>,
    /// The selected nodes whose agent has missed its heartbeats.
    pub silent: Vec<String>,
    /// The nodes that hold a slot for the Rollout already.
    pub under_way: Vec<String>,
    pub batches: Vec<Vec<String>>,
    /// The nodes that go before the promotion, if any other node would wait for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canaries: Option<Vec<String>>,
    pub reboots: usize,
    pub estimate: Option<Estimate>,
}

/// Nodes that would all do the same work.
#[derive(Serialize)]
pub struct ChangedNodes {
    #[serde(flatten)]
    pub work: NodeWork,
    pub nodes: Vec<String>,
}

#[derive(Serialize, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub struct NodeWork {
    pub packages: Vec<String>,
    pub drains: bool,
    pub reboots_per_node: usize,
}

/// Nodes that would all stay as they are for the same cause.
#[derive(Serialize)]
pub struct BlockedNodes {
    pub cause: String,
    pub nodes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    pub seconds: u64,
    pub seconds_per_node: u64,
    /// Counts only the nodes that are drained.
    pub gpu_hours: f64,
    /// The Rollout whose jobs were timed, and how many they were.
    pub from_rollout: String,
    pub from_jobs: usize,
}

/// The work on each node that is not done. `earlier` are the cluster's Rollouts before this edit.
pub fn work_by_node<'a>(
    fleet: &'a Fleet,
    rollout: &ValidRollout,
    earlier: &[ValidRollout],
) -> BTreeMap<&'a str, NodeWork> {
    // Most nodes have the same packages, and so the same work.
    let mut by_packages = HashMap::new();
    let mut by_node = BTreeMap::new();
    for (name, node) in &fleet.nodes {
        if let Some((_, status)) = fleet.report(name, &node.uid)
            && rollout.has_work_on(&node.labels, status)
        {
            let work = by_packages.entry(&status.packages).or_insert_with(|| {
                job::predict(rollout, status, earlier).as_ref().map(describe).unwrap_or_default()
            });
            by_node.insert(name.as_str(), work.clone());
        }
    }
    by_node
}

/// `work` is from [`work_by_node`]. `undrainable` has what would hold up the drain, by node.
pub fn report(
    fleet: &Fleet,
    rollout: &ValidRollout,
    work: &BTreeMap<&str, NodeWork>,
    undrainable: &BTreeMap<String, String>,
) -> DryRun {
    let progress = planner::plan(fleet).progress.remove(rollout.name()).unwrap_or_default();
    let outcome =
        simulation::run(fleet, rollout, &undrainable.keys().map(String::as_str).collect());
    let rows = rows::by_node(fleet, rollout, &progress, &outcome, undrainable);
    let nodes_in = |wanted: Row| -> Vec<&str> {
        rows.iter().filter(|(_, row)| **row == wanted).map(|(name, _)| *name).collect()
    };
    let going: Vec<_> =
        outcome.under_way.iter().chain(outcome.batches.iter().flatten()).copied().collect();
    let no_work = NodeWork::default();
    let changes = group(going.iter().map(|name| (*name, work.get(name).unwrap_or(&no_work))));
    let blocked = group(rows.iter().filter_map(|(name, row)| match row {
        Row::Blocked(cause) => Some((*name, cause.clone())),
        Row::Change | Row::Done | Row::Ignored => None,
    }));
    let picked = |picks: &dyn Fn(&str, &Node) -> bool| -> Vec<&str> {
        let is_picked = |name: &&str| fleet.nodes.get(*name).is_some_and(|node| picks(name, node));
        rows.keys().copied().filter(is_picked).collect()
    };
    let cordoned = picked(&|_, node| node.cordon.is_foreign());
    let silent = picked(&|name, node| silence::since(fleet, name, node).is_some());
    let mut warnings = selectors::warnings(fleet, rollout);
    warnings.extend(cordon_warning(&cordoned, &rows));
    warnings.extend(silence_warning(&silent, &rows));
    warnings.extend(spec_warnings(fleet, rollout, undrainable));
    warnings.extend(super::revisions::warnings(
        rollout,
        outcome.canaries.as_deref(),
        !outcome.batches.is_empty(),
    ));
    let drained = going.iter().filter(|name| work.get(*name).is_some_and(|work| work.drains));
    let drained_gpus = drained.map(|name| gpu_time::gpus_of(fleet, name)).sum();
    let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    DryRun {
        rollout: rollout.name().to_owned(),
        selected: rows.len(),
        stopped: outcome.stop.map(|stop| stop.reason(rollout.name()).to_string()),
        warnings,
        reboots: changes.iter().map(|(work, nodes)| work.reboots_per_node * nodes.len()).sum(),
        changes: changes
            .into_iter()
            .map(|(work, nodes)| ChangedNodes { work: work.clone(), nodes })
            .collect(),
        done: owned(&nodes_in(Row::Done)),
        ignored: owned(&nodes_in(Row::Ignored)),
        blocked: blocked.into_iter().map(|(cause, nodes)| BlockedNodes { cause, nodes }).collect(),
        cordoned: owned(&cordoned),
        silent: owned(&silent),
        under_way: owned(&outcome.under_way),
        batches: outcome.batches.iter().map(|batch| owned(batch)).collect(),
        canaries: outcome.canaries.as_deref().map(owned),
        estimate: estimate(&outcome, drained_gpus),
    }
}

fn describe(job: &Job) -> NodeWork {
    let changed = job.targets.iter().filter(|target| target.change != Change::Verify);
    NodeWork {
        packages: changed
            .map(|target| {
                target.change.describe(&target.name, &target.version, target.previous.as_ref())
            })
            .collect(),
        drains: job.drains(),
        reboots_per_node: job.tasks.iter().filter(|task| task.work == Work::Reboot).count(),
    }
}

/// The nodes that have each value.
fn group<'a, T: Ord>(nodes: impl IntoIterator<Item = (&'a str, T)>) -> BTreeMap<T, Vec<String>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in nodes {
        groups.entry(value).or_default().push(name.to_owned());
    }
    groups
}

fn estimate(outcome: &Outcome, drained_gpus: u64) -> Option<Estimate> {
    let timing = outcome.timing?;
    let job_time = timing.median()?;
    let gpus = f64::from(u32::try_from(drained_gpus).unwrap_or(u32::MAX));
    Some(Estimate {
        seconds: outcome.time_left?.as_secs(),
        seconds_per_node: job_time.as_secs(),
        gpu_hours: gpus * job_time.as_secs_f64() / SECONDS_PER_HOUR,
        from_rollout: timing.rollout.clone(),
        from_jobs: timing.seconds.len(),
    })
}

/// `2 nodes (a, b)`
fn counted(nodes: &[&str]) -> String {
    format!("{} ({})", count(nodes.len(), "node"), first_few(nodes.iter(), NODES_NAMED))
}

fn those_in<'a>(wanted: &Row, nodes: &[&'a str], rows: &BTreeMap<&str, Row>) -> Vec<&'a str> {
    nodes.iter().copied().filter(|name| rows.get(name) == Some(wanted)).collect()
}

fn cordon_warning(cordoned: &[&str], rows: &BTreeMap<&str, Row>) -> Option<String> {
    if cordoned.is_empty() {
        return None;
    }
    let effect = match those_in(&Row::Change, cordoned, rows).as_slice() {
        [] => "The Rollout would change nothing there".to_owned(),
        changed => format!(
            "The Rollout would change {} all the same, and leave the cordon",
            first_few(changed.iter(), NODES_NAMED)
        ),
    };
    Some(format!("Someone else has cordoned {}. {effect}.", counted(cordoned)))
}

/// A silent node that still has work is blocked, and its row says why.
fn silence_warning(silent: &[&str], rows: &BTreeMap<&str, Row>) -> Option<String> {
    let done = those_in(&Row::Done, silent, rows);
    (!done.is_empty()).then(|| {
        format!("The agent is silent on {}, so `done` is only its last report.", counted(&done))
    })
}

fn spec_warnings(
    fleet: &Fleet,
    rollout: &ValidRollout,
    undrainable: &BTreeMap<String, String>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for budget in &fleet.budgets {
        let mut shared: Vec<_> = fleet.nodes.values().map(|node| &node.labels).collect();
        shared.retain(|labels| budget.selects(labels) && rollout.selects(labels));
        for label in budget.spec.domains.iter().map(|domain| &domain.label) {
            if !shared.is_empty() && shared.iter().all(|labels| !labels.contains_key(label)) {
                let name = &budget.name;
                warnings.push(format!(
                    "No node has the label {label}, so the Budget {name} sees one domain."
                ));
            }
        }
    }
    let mut packages = rollout.spec.packages.iter();
    if packages.any(|package| package.source.is_some() || package.needed.is_some()) {
        warnings.push(
            "What a source holds, and what `needed` answers, is known only on the node.".into(),
        );
    }
    if !undrainable.is_empty() && rollout.spec.drain.timeout.is_none() {
        warnings.push(
            "A node that cannot be drained keeps its slot, since drain.timeout is not set.".into(),
        );
    }
    warnings
}
