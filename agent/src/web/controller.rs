//! What the controller serves on its HTTP port.

use nodekeeper_cluster::controller::stats::{NamedNode, Stats, StatsSender};
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::power_cycle::CycleState;
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::planner::explain::alerts::AlertKind;
use nodekeeper_core::planner::explain::out_of_service::Cause;

use super::metrics::Metrics;
use super::server::{Readiness, Site};

#[derive(Clone, Default)]
pub struct ControllerSite(pub StatsSender);

impl Site for ControllerSite {
    /// A standby is ready too, or a Deployment with two replicas would never be available.
    fn readiness(&self) -> Readiness {
        Readiness { is_ready: true, body: "ok\n".into() }
    }

    fn metrics(&self) -> Metrics {
        let stats = self.0.borrow().clone();
        let mut metrics = Metrics::default();
        metrics.flag("controller_leading", "1 while this controller leads", &[], stats.is_some());
        let Some(stats) = stats else { return metrics };
        metrics.count("controller_slots", "Slots that are held", &[], stats.slots as u64);
        metrics.count(
            "controller_set_aside",
            "Nodes that are set aside",
            &[],
            stats.set_aside as u64,
        );
        metrics.count(
            "controller_silent_agents",
            "Agents with no job under way that have missed three heartbeats",
            &[],
            stats.silent as u64,
        );
        metrics.flag(
            "controller_repairs_stopped",
            "1 while too many nodes want a repair",
            &[],
            stats.are_repairs_stopped,
        );
        metrics.flag(
            "controller_self_tests_stopped",
            "1 while so many nodes have failed a self-test that no scheduled one is granted",
            &[],
            stats.are_self_tests_stopped,
        );
        metrics.count(
            "controller_slurm_drains_refused",
            "Faulty hosts that may not drain themselves in Slurm because too many are drained",
            &[],
            stats.slurm_drains_refused as u64,
        );
        for (source, nodes) in Source::ALL.iter().zip(stats.quarantined) {
            let help = "Quarantined nodes, by who quarantined them";
            metrics.count("controller_quarantined", help, &[("source", source)], nodes as u64);
        }
        metrics.count(
            "controller_quarantines_refused",
            "Nodes that have quarantined themselves, and stay in service because too many have",
            &[],
            stats.quarantines_refused as u64,
        );
        for (state, cycles) in CycleState::ALL.iter().zip(stats.power_cycles) {
            let help = "Power cycles of the last hour, or of a slot that has not ended, by state";
            metrics.count("controller_power_cycles", help, &[("state", state)], cycles as u64);
        }
        metrics.flag(
            "controller_power_cycle_limit_reached",
            "1 while the last hour has had maxPerHour power cycles",
            &[],
            stats.is_at_power_cycle_limit,
        );
        for (verdict, nodes) in Verdict::ALL.iter().zip(stats.verdicts) {
            metrics.count(
                "controller_nodes",
                "Nodes by their hardware's verdict",
                &[("verdict", verdict)],
                nodes as u64,
            );
        }
        for (rollout, by_state) in &stats.rollouts {
            for (state, nodes) in by_state {
                metrics.count(
                    "controller_rollout_nodes",
                    "Nodes of each Rollout by state",
                    &[("rollout", rollout), ("state", state)],
                    *nodes,
                );
            }
        }
        add_alerts(&mut metrics, &stats);
        add_lost_gpu_time(&mut metrics, &stats);
        metrics
    }
}

fn add_alerts(metrics: &mut Metrics, stats: &Stats) {
    for kind in AlertKind::ALL {
        let nodes = stats.alert_nodes.get(kind).copied().unwrap_or(0);
        let help = "Nodes in each kind of alert";
        metrics.count("controller_alert_nodes", help, &[("alert", kind)], nodes as u64);
    }
    for NamedNode { kind, rollout, node } in &stats.named {
        // Prometheus would rename a label `node`, since the PodMonitor sets that to the controller's own.
        metrics.flag(
            "controller_alert",
            "1 for each of the first few nodes in an alert",
            &[("alert", kind), ("rollout", &rollout.as_deref().unwrap_or("")), ("subject", node)],
            true,
        );
    }
}

fn add_lost_gpu_time(metrics: &mut Metrics, stats: &Stats) {
    for cause in Cause::ALL {
        metrics.total(
            "controller_lost_gpu_seconds",
            "GPU time out of service since this controller began to lead, by cause",
            &[("cause", cause)],
            stats.lost.seconds.get(cause).copied().unwrap_or(0.0),
        );
    }
}
