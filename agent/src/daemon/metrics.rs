//! The agent's `/metrics`. Names and labels are a contract: see `docs/reference/commands.md`.

use jiff::Timestamp;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::view::{State, View};
use nodekeeper_core::model::finding::{Severity, Verdict};
use nodekeeper_core::model::quarantine::Source;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::model::wait::WaitCode;
use nodekeeper_core::selftest::result::Outcome;
use nodekeeper_node::host::clock;
use nodekeeper_node::probes::monitor::Monitor;

use super::running_agent::RunningAgent;
use crate::web::metrics::Metrics;

pub fn collect(agent: &RunningAgent) -> Metrics {
    let status = agent.status();
    let events = agent.engine.published.borrow().events_after(0);
    let mut metrics = Metrics::default();
    add_health(&mut metrics, &status.health);
    add_readings(&mut metrics, &agent.monitor);
    add_maintenance(&mut metrics, &status.maintenance, Timestamp::now());
    add_stage_durations(&mut metrics, &events);
    if let Some(cluster) = &status.cluster {
        let help = "1 while the agent can reach the API server";
        metrics.flag("cluster_connected", help, &[], cluster.connected);
    }
    metrics
}

fn add_health(metrics: &mut Metrics, health: &Health) {
    for verdict in Verdict::ALL {
        let help = "1 for the node's current verdict";
        metrics.flag("verdict", help, &[("verdict", &verdict)], verdict == health.verdict);
    }
    for severity in Severity::ALL {
        let count = health.findings.iter().filter(|finding| finding.severity == severity).count();
        metrics.count("findings", "Current findings", &[("severity", &severity)], count as u64);
    }
    for finding in &health.findings {
        let device = finding.device.as_deref().unwrap_or_default();
        metrics.flag(
            "finding",
            "1 for each current finding",
            &[("check", &finding.check), ("device", &device), ("severity", &finding.severity)],
            true,
        );
    }
}

/// The raw values from the latest probe pass, and its age.
fn add_readings(metrics: &mut Metrics, monitor: &Monitor) {
    let Some(pass) = monitor.latest() else { return };
    let age = clock::uptime().since(pass.started).as_secs_f64();
    metrics.set("probe_age_seconds", "Time since the last full pass began", &[], age);
    for gauge in &pass.gauges {
        let labels: Vec<_> = gauge.labels.iter().map(|(key, value)| (*key, value as _)).collect();
        metrics.count(gauge.name, gauge.help, &labels, gauge.value);
    }
}

fn add_maintenance(metrics: &mut Metrics, view: &View, now: Timestamp) {
    let has_failed = view.job.as_ref().is_some_and(|job| job.failed);
    let needs_operator = view.needs_person.is_some();
    let is_overdue = view.waiting_code == Some(WaitCode::StepOverdue);
    for (name, help, value) in [
        ("slot_held", "1 while the node holds a slot", view.holds_slot),
        ("job_failed", "1 while the node has a failed job", has_failed),
        ("step_overdue", "1 while a step runs past its timeout", is_overdue),
        ("held", "1 while an operator holds maintenance off", view.hold.is_some()),
        ("needs_person", "1 while the node has a fault that it will not repair", needs_operator),
    ] {
        metrics.flag(name, help, &[], value);
    }
    let quarantined_by = view.quarantine.as_ref().map(|quarantine| quarantine.source);
    for source in Source::ALL {
        let help = "1 while the node is quarantined, by who quarantined it";
        metrics.flag("quarantined", help, &[("source", &source)], quarantined_by == Some(source));
    }
    let repairs = view.repairs.len() as u64;
    metrics.count("recent_repairs", "Repairs that count towards the limit", &[], repairs);
    if let Some(last) = &view.self_test {
        for outcome in Outcome::ALL {
            let help = "1 for the result of the latest self-test";
            metrics.flag("self_test", help, &[("result", &outcome)], outcome == last.report.result);
        }
        let age = Moment(now).since(last.at).as_secs_f64();
        metrics.set("self_test_age_seconds", "Time since the latest self-test", &[], age);
    }
    for package in &view.packages {
        let age = now.duration_since(package.since.unwrap_or(now));
        metrics.set(
            "package_state_seconds",
            "How long each package has been in its current stage and state",
            &[("package", &package.name), ("stage", &package.stage), ("state", &package.state)],
            age.as_secs_f64().max(0.0),
        );
    }
}

/// A stage's duration is the time from its `in_progress` event to the `complete` event right after.
fn add_stage_durations(metrics: &mut Metrics, events: &[Event]) {
    for (start, end) in events.iter().zip(events.iter().skip(1)) {
        let Some(stage) = &end.stage else { continue };
        if start.state != Some(State::InProgress) || end.state != Some(State::Complete) {
            continue;
        }
        for package in &end.packages {
            metrics.set(
                "stage_duration_seconds",
                "How long each recent stage took",
                &[("package", package), ("stage", stage)],
                end.at.duration_since(start.at).as_secs_f64(),
            );
        }
    }
}
