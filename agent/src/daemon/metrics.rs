//! The agent's `/metrics`.

use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::view::State;
use nodekeeper_core::model::finding::{Severity, Verdict};
use nodekeeper_node::host::clock;

use super::Node;
use crate::web::metrics::Metrics;

pub fn collect(node: &Node) -> Metrics {
    let (status, now) = (node.status(), jiff::Timestamp::now());
    let mut metrics = Metrics::default();
    for verdict in Verdict::ALL {
        metrics.flag(
            "verdict",
            "1 for the node's current verdict",
            &[("verdict", &verdict)],
            verdict == status.health.verdict,
        );
    }
    for severity in Severity::ALL {
        let matching = status.health.findings.iter().filter(|it| it.severity == severity);
        metrics.count(
            "findings",
            "Current findings",
            &[("severity", &severity)],
            matching.count() as u64,
        );
    }
    for it in &status.health.findings {
        let device = it.device.as_deref().unwrap_or_default();
        metrics.flag(
            "finding",
            "1 for each current finding",
            &[("check", &it.check), ("device", &device), ("severity", &it.severity)],
            true,
        );
    }
    if let Some(pass) = node.monitor.latest() {
        metrics.set(
            "probe_age_seconds",
            "Time since the last full pass began",
            &[],
            clock::uptime().since(pass.started).as_secs_f64(),
        );
        for gauge in &pass.gauges {
            let labels: Vec<_> =
                gauge.labels.iter().map(|(key, value)| (*key, value as _)).collect();
            metrics.count(gauge.name, gauge.help, &labels, gauge.value);
        }
    }

    let maintenance = &status.maintenance;
    metrics.flag("slot_held", "1 while the node holds a slot", &[], maintenance.holds_slot);
    metrics.flag(
        "job_failed",
        "1 while the node has a failed job",
        &[],
        maintenance.job.as_ref().is_some_and(|job| job.failed),
    );
    metrics.flag("held", "1 while a person holds maintenance off", &[], maintenance.hold.is_some());
    metrics.count(
        "recent_repairs",
        "Repairs that count towards the limit",
        &[],
        maintenance.repairs.len() as u64,
    );
    metrics.flag(
        "needs_person",
        "1 while the node has a fault that it will not repair",
        &[],
        maintenance.needs_person.is_some(),
    );
    for it in &maintenance.packages {
        let labels =
            [("package", &it.name as _), ("stage", &it.stage as _), ("state", &it.state as _)];
        let age = it.since.map_or(0.0, |since| now.duration_since(since).as_secs_f64().max(0.0));
        metrics.set(
            "package_state_seconds",
            "How long each package has been in its current stage and state",
            &labels,
            age,
        );
    }
    let events = node.engine.published.borrow().events_after(0);
    for (start, end) in events.iter().zip(events.iter().skip(1)) {
        if let (
            Event { state: Some(State::InProgress), .. },
            Event { state: Some(State::Complete), stage: Some(stage), .. },
        ) = (start, end)
        {
            for package in &end.packages {
                let seconds = end.at.duration_since(start.at).as_secs_f64();
                metrics.set(
                    "stage_duration_seconds",
                    "How long each recent stage took",
                    &[("package", package), ("stage", stage)],
                    seconds,
                );
            }
        }
    }
    if let Some(cluster) = &status.cluster {
        metrics.flag(
            "cluster_connected",
            "1 while the agent can reach the API server",
            &[],
            cluster.connected,
        );
    }
    metrics
}
