//! What `agent fleet plan` reports: all that a Rollout would do, before anything moves. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::fleet::{self, Fleet};
use super::policy::ValidRollout;
use super::standing::Standing;
use super::{forecast, preview};
use crate::job::journal::{Change, Job, Work};
use crate::planner;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub rollout: String,
    pub selected: usize,
    /// Why it would start nothing as things stand. The rest assumes that this has changed.
    pub stopped: Option<String>,
    pub warnings: Vec<String>,
    pub changes: Vec<Changing>,
    pub done: Vec<String>,
    pub ignored: Vec<String>,
    pub blocked: Vec<Blocked>,
    /// Nodes that hold a slot for it already.
    pub under_way: Vec<String>,
    pub batches: Vec<Vec<String>>,
    pub reboots: usize,
    pub estimate: Option<Estimate>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changing {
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

#[derive(Serialize)]
pub struct Blocked {
    pub cause: String,
    pub nodes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    pub seconds: u64,
    pub seconds_per_node: u64,
    /// Of the nodes that are drained.
    pub gpu_hours: f64,
    /// The Rollout whose jobs were timed, and how many.
    pub from_rollout: String,
    pub from_jobs: usize,
}

/// The job on each node that is not done. `earlier` are the cluster's Rollouts before this edit.
pub fn work<'a>(
    fleet: &'a Fleet,
    policy: &ValidRollout,
    earlier: &[ValidRollout],
) -> BTreeMap<&'a str, NodeWork> {
    let mut known = std::collections::HashMap::new();
    let on_node = |(name, node): (&'a String, &'a fleet::Node)| {
        let (_, status) = fleet
            .report(name, &node.uid)
            .filter(|(_, it)| policy.selects(&node.labels) && !policy.is_done(it))?;
        let plan =
            || preview::job(policy, status, earlier).as_ref().map(describe).unwrap_or_default();
        Some((name.as_str(), known.entry(&status.packages).or_insert_with(plan).clone()))
    };
    fleet.nodes.iter().filter_map(on_node).collect()
}

fn describe(job: &Job) -> NodeWork {
    let packages = job.targets.iter().filter(|it| it.change != Change::Verify);
    NodeWork {
        packages: packages
            .map(|it| it.change.describe(&it.name, &it.version, it.previous.as_ref()))
            .collect(),
        drains: job.drains,
        reboots_per_node: job.tasks.iter().filter(|it| it.work == Work::Reboot).count(),
    }
}

/// `undrainable` has, by node, what would hold up its drain.
pub fn of(
    fleet: &Fleet,
    policy: &ValidRollout,
    work: &BTreeMap<&str, NodeWork>,
    undrainable: &BTreeMap<String, String>,
) -> Outlook {
    let standings = planner::plan(fleet).standings.remove(policy.name()).unwrap_or_default();
    let skipped: BTreeSet<_> = undrainable.keys().map(String::as_str).collect();
    let forecast = forecast::of(fleet, policy, &skipped);
    let going: Vec<_> =
        forecast.under_way.iter().chain(forecast.batches.iter().flatten()).copied().collect();

    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for (name, work) in going.iter().filter_map(|name| work.get_key_value(name)) {
        changes.entry(work).or_default().push((*name).to_owned());
    }
    let mut causes: BTreeMap<&str, String> =
        forecast.stranded.iter().map(|(name, it)| (*name, format!("it waits for {it}"))).collect();
    causes.extend(undrainable.iter().map(|(name, cause)| (name.as_str(), cause.clone())));
    let going_set: BTreeSet<_> = going.iter().collect();
    for (name, standing) in standings.iter().filter(|(name, _)| !going_set.contains(name)) {
        match standing {
            Standing::Blocked(obstacle) => drop(causes.insert(name, obstacle.to_string())),
            Standing::Failed(cause) | Standing::Lost(cause) => {
                causes.insert(name, format!("{}: {cause}", standing.word()));
            }
            _ => {}
        }
    }
    let mut blocked = BTreeMap::<_, Vec<_>>::new();
    for (name, cause) in causes {
        blocked.entry(cause).or_default().push(name.to_owned());
    }

    let drained = going.iter().filter(|name| work.get(*name).is_some_and(|it| it.drains));
    let gpus: u64 = drained.filter_map(|name| fleet.nodes.get(*name)).map(|node| node.gpus).sum();
    let estimate = forecast.job.zip(forecast.time).map(|((job, timing), time)| Estimate {
        seconds: time.as_secs(),
        seconds_per_node: job.as_secs(),
        gpu_hours: f64::from(u32::try_from(gpus).unwrap_or(u32::MAX)) * job.as_secs_f64() / 3600.0,
        from_rollout: timing.rollout.clone(),
        from_jobs: timing.seconds.len(),
    });
    let owned = |names: &[&str]| names.iter().map(|it| (*it).to_owned()).collect();
    let with = |wanted| {
        standings
            .iter()
            .filter(|(_, it)| **it == wanted)
            .map(|(name, _)| (*name).to_owned())
            .collect()
    };
    Outlook {
        rollout: policy.name().to_owned(),
        selected: standings.len(),
        warnings: warnings(fleet, policy, undrainable),
        stopped: forecast.stoppage.clone(),
        reboots: changes.iter().map(|(work, nodes)| work.reboots_per_node * nodes.len()).sum(),
        changes: changes
            .into_iter()
            .map(|(work, nodes)| Changing { work: work.clone(), nodes })
            .collect(),
        done: with(Standing::Done),
        ignored: with(Standing::Ignored),
        blocked: blocked.into_iter().map(|(cause, nodes)| Blocked { cause, nodes }).collect(),
        under_way: owned(&forecast.under_way),
        batches: forecast.batches.iter().map(|it| owned(it)).collect(),
        estimate,
    }
}

fn warnings(
    fleet: &Fleet,
    policy: &ValidRollout,
    undrainable: &BTreeMap<String, String>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for rule in &fleet.budgets {
        let shared: Vec<_> = fleet
            .nodes
            .values()
            .map(|it| &it.labels)
            .filter(|it| rule.selects(it) && policy.selects(it))
            .collect();
        let is_unused = |label: &&String| {
            !shared.is_empty() && shared.iter().all(|it| !it.contains_key(*label))
        };
        let unused = rule.spec.domains.iter().map(|it| &it.label).filter(is_unused);
        warnings.extend(unused.map(|label| {
            format!("No node has the label {label}, so the Budget {} sees one domain.", rule.name)
        }));
    }
    if policy.spec.packages.iter().any(|it| it.source.is_some() || it.needed.is_some()) {
        warnings.push(
            "What a source holds, and what `needed` answers, is known only on the node.".into(),
        );
    }
    if !undrainable.is_empty() && policy.spec.drain.timeout.is_none() {
        warnings.push(
            "A node that cannot be drained keeps its slot, since drain.timeout is not set.".into(),
        );
    }
    warnings
}
