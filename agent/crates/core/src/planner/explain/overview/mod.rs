//! The view behind `agent fleet status` and `agent fleet ui`: the whole fleet at a glance.
//!
//! An [`Overview`] takes one plan of the fleet, and borrows nothing, so that it can be kept. Each
//! [`Report`] of some of its nodes is then cheap.

pub mod attention;
pub mod cause;
pub mod commands;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;

use self::attention::Item;
use self::cause::Cause;
use self::commands::Commands;
use super::progress::{Progress, RolloutProgress};
use super::stored_status::StoredStatus;
use super::{rollout_status, watch};
use crate::model::rollout_status::{Batch, Counts, Phase, Run};
use crate::model::time::Moment;
use crate::planner;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::validated::ValidRollout;

/// The latest run of each Rollout, by name. Only the controller counts what one has cost.
pub type Runs = BTreeMap<String, Run>;

#[derive(Default)]
pub struct Overview {
    pub nodes: BTreeMap<String, NodeSummary>,
    /// Those that are complete come last, and otherwise the oldest is first.
    pub rollouts: Vec<RolloutSummary>,
    pub attention: Vec<Item>,
}

#[derive(Clone, Copy)]
pub struct NodeSummary {
    pub cause: Cause,
    /// Physical GPUs. Zero if nothing says how many.
    pub gpus: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSummary {
    pub name: String,
    pub phase: Phase,
    /// Each as `name version`.
    pub packages: Vec<String>,
    pub batches: Vec<Batch>,
    /// While no node is in progress: the node that most needs attention, and its reason.
    pub waiting_for: Option<String>,
    #[serde(flatten)]
    pub run: Run,
    #[serde(skip)]
    pub nodes: BTreeMap<String, Progress>,
}

/// Its JSON keys are a contract.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub at: Moment,
    pub totals: Totals,
    /// How many of the nodes are hosts with no Node.
    pub bare_metal_nodes: usize,
    /// Every cause, also those of no node. They add up to `totals`.
    pub causes: Vec<CauseRow>,
    pub rollouts: Vec<RolloutRow<'a>>,
    pub attention: Vec<&'a Item>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub nodes: usize,
    pub gpus: u64,
}

#[derive(Serialize)]
pub struct CauseRow {
    pub cause: Cause,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Serialize)]
pub struct RolloutRow<'a> {
    #[serde(flatten)]
    pub rollout: &'a RolloutSummary,
    /// Of the picked nodes only. The phase is that of the whole Rollout.
    pub counts: Counts,
}

impl Overview {
    pub fn of(fleet: &Fleet, runs: &Runs, commands: &Commands) -> Self {
        let plan = planner::plan(fleet);
        let progress = &plan.progress;
        let summary = |name: &str, node: &Node| {
            let states: Vec<_> = progress
                .values()
                .filter_map(|nodes| nodes.get(name).map(Progress::state))
                .collect();
            let status = fleet.report(name, &node.uid).map(|(_, status)| status);
            let gpus = node.gpus.physical(&node.labels, status).unwrap_or(0);
            NodeSummary { cause: Cause::of(fleet, name, node, &states), gpus }
        };
        let nodes: BTreeMap<_, _> =
            fleet.nodes.iter().map(|(name, node)| (name.clone(), summary(name, node))).collect();
        let causes = (fleet.nodes.iter().zip(nodes.values()))
            .map(|((name, node), summary)| (name.as_str(), node, summary.cause));
        let attention = attention::all(fleet, &plan, causes, commands);
        let mut rollouts: Vec<_> = (fleet.rollouts.iter())
            .filter_map(|rollout| {
                let run = runs.get(rollout.name()).cloned().unwrap_or_default();
                Some(RolloutSummary::of(fleet, rollout, progress.get(rollout.name())?, run))
            })
            .collect();
        rollouts.sort_by_key(|rollout| rollout.phase == Phase::Complete);
        Self { nodes, rollouts, attention }
    }

    /// For when no controller leads, which a [`Fleet`] does not show.
    pub fn note_no_controller(&mut self, commands: &Commands) {
        self.attention.insert(0, attention::no_controller(commands));
    }

    /// The report on the nodes that `picks` chooses. It leaves out a Rollout that selects only others.
    pub fn report(&self, fleet: &Fleet, picks: impl Fn(&str, &Node) -> bool) -> Report<'_> {
        let is_picked = |name: &str| {
            if let Some(node) = fleet.nodes.get(name) {
                return picks(name, node);
            }
            // A Node that was deleted in the middle of a job is known by its slot.
            let slot = fleet.ledger.all().find(|slot| slot.node == name);
            slot.is_some_and(|slot| {
                picks(name, &Node { labels: slot.labels.clone(), ..Node::default() })
            })
        };
        let picked: Vec<_> = self.nodes.iter().filter(|(name, _)| is_picked(name)).collect();
        let summaries = || picked.iter().map(|(_, summary)| **summary);
        let of_cause = |&cause| CauseRow {
            cause,
            totals: Totals::of(summaries().filter(|node| node.cause == cause)),
        };
        let bare_metal = (picked.iter())
            .filter(|(name, _)| fleet.nodes.get(*name).is_some_and(|node| node.is_bare_metal));
        let rollouts = self.rollouts.iter().filter_map(|rollout| {
            let nodes = rollout.nodes.iter().filter(|(name, _)| is_picked(name));
            let nodes = nodes.map(|(name, progress)| (name.as_str(), progress.clone())).collect();
            let counts = rollout_status::count(&nodes);
            (counts.selected > 0 || rollout.nodes.is_empty())
                .then_some(RolloutRow { rollout, counts })
        });
        let attention =
            self.attention.iter().filter(|item| item.node.as_deref().is_none_or(is_picked));
        Report {
            at: fleet.now,
            totals: Totals::of(summaries()),
            bare_metal_nodes: bare_metal.count(),
            causes: Cause::ALL.iter().map(of_cause).collect(),
            rollouts: rollouts.collect(),
            attention: attention.collect(),
        }
    }
}

impl RolloutSummary {
    fn of(fleet: &Fleet, rollout: &ValidRollout, nodes: &RolloutProgress, run: Run) -> Self {
        let status = rollout_status::of(fleet, rollout, nodes, &StoredStatus::default());
        let packages = rollout.spec.packages.iter();
        let waiting_for = if status.counts.in_progress == 0 {
            watch::most_urgent(fleet, rollout.name(), nodes)
        } else {
            None
        };
        Self {
            name: rollout.name().to_owned(),
            phase: status.phase,
            packages: packages
                .map(|package| format!("{} {}", package.name, package.version))
                .collect(),
            batches: status.batches,
            waiting_for,
            run: Run { accounting: None, ..run },
            nodes: nodes.iter().map(|(&name, progress)| (name.into(), progress.clone())).collect(),
        }
    }

    /// What the latest run has cost, once it has begun.
    pub fn cost(&self) -> Option<String> {
        let hours = self.run.gpu_hours.filter(|_| self.run.started_at.is_some())?;
        Some(format!("{hours:.1} GPU-hours"))
    }
}

impl Totals {
    fn of(nodes: impl Iterator<Item = NodeSummary>) -> Self {
        nodes.fold(Self::default(), |sum, node| Self {
            nodes: sum.nodes + 1,
            gpus: sum.gpus.saturating_add(node.gpus),
        })
    }
}
