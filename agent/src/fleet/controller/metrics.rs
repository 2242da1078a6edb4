//! The controller's `/metrics`.

use std::sync::Arc;

use tokio::sync::watch;

use crate::fleet::model::Fleet;
use crate::fleet::planner::Plan;
use crate::health::Verdict;
use crate::web::{Metrics, Site};

/// What the leader saw at its last plan.
#[derive(Default, Clone)]
pub struct Figures {
    pub are_repairs_stopped: bool,
    slots: usize,
    set_aside: usize,
    silent: usize,
    verdicts: [usize; 3],
    /// Each Rollout, a standing, and how many of its nodes have it.
    nodes: std::collections::BTreeMap<(String, &'static str), u64>,
}

impl Figures {
    pub fn of(fleet: &Fleet, plan: &Plan) -> Self {
        let with =
            |verdict| fleet.nodes.values().filter(|node| node.hardware == Some(verdict)).count();
        let mut figures = Self {
            are_repairs_stopped: plan.repair_stop.is_some(),
            slots: fleet.ledger.slots.len(),
            set_aside: fleet.ledger.set_aside.len(),
            silent: fleet
                .states
                .values()
                .filter(|state| {
                    state.status.as_ref().is_some_and(|it| {
                        !it.under_way && fleet.has_been_silent(state.heard, it.silent_after())
                    })
                })
                .count(),
            verdicts: Verdict::ALL.map(with),
            ..Self::default()
        };
        let mut counts = std::collections::BTreeMap::<_, u64>::new();
        for (rollout, nodes) in &plan.standings {
            for standing in nodes.values() {
                *counts.entry((*rollout, standing.word())).or_default() += 1;
            }
        }
        figures.nodes = counts
            .into_iter()
            .map(|((rollout, word), nodes)| ((rollout.to_owned(), word), nodes))
            .collect();
        figures
    }
}

/// Holds `None` unless this controller leads.
#[derive(Clone, Default)]
pub struct Dashboard(pub Arc<watch::Sender<Option<Figures>>>);

impl Site for Dashboard {
    /// A standby is as ready as the leader.
    fn readiness(&self) -> (bool, String) {
        (true, "ok\n".into())
    }

    fn metrics(&self) -> Metrics {
        let (mut metrics, figures) = (Metrics::default(), self.0.borrow().clone());
        metrics.flag("controller_leading", "1 while this controller leads", &[], figures.is_some());
        let Some(figures) = figures else { return metrics };
        metrics.count("controller_slots", "Slots that are held", &[], figures.slots as u64);
        metrics.count(
            "controller_set_aside",
            "Nodes that are set aside",
            &[],
            figures.set_aside as u64,
        );
        metrics.count(
            "controller_silent_agents",
            "Agents with no job under way that have missed three heartbeats",
            &[],
            figures.silent as u64,
        );
        metrics.flag(
            "controller_repairs_stopped",
            "1 while too many nodes want a repair",
            &[],
            figures.are_repairs_stopped,
        );
        for (verdict, nodes) in Verdict::ALL.iter().zip(figures.verdicts) {
            metrics.count(
                "controller_nodes",
                "Nodes by their hardware's verdict",
                &[("verdict", verdict)],
                nodes as u64,
            );
        }
        for ((rollout, state), nodes) in &figures.nodes {
            metrics.count(
                "controller_rollout_nodes",
                "Nodes of each Rollout by state",
                &[("rollout", rollout), ("state", state)],
                *nodes,
            );
        }
        metrics
    }
}
