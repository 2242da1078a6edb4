//! What the controller serves on its HTTP port.

use nodekeeper_cluster::controller;
use nodekeeper_core::model::finding::Verdict;

use super::server::{Readiness, Site};
use super::metrics::Metrics;

#[derive(Clone, Default)]
pub struct ControllerSite(pub controller::FiguresSender);

impl Site for ControllerSite {
    /// A standby is ready too, or a Deployment with two replicas would never be available.
    fn readiness(&self) -> Readiness {
        Readiness { is_ready: true, body: "ok\n".into() }
    }

    fn metrics(&self) -> Metrics {
        let figures = self.0.borrow().clone();
        let mut metrics = Metrics::default();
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
