use nodekeeper_cluster::controller;
use nodekeeper_core::model::finding::Verdict;

use super::Site;
use super::metrics::Metrics;

/// Holds `None` unless this controller leads.
#[derive(Clone, Default)]
pub struct Dashboard(pub controller::FiguresSender);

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
