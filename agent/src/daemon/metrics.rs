//! `/metrics`, built afresh for each scrape. Every label value comes from a fixed set.

use prometheus_client::encoding::text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Registry, Unit};

use super::Node;
use crate::health::{Severity, Verdict};
use crate::host::Uptime;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn encode(node: &Node) -> String {
    let status = node.status();
    let mut registry = Registry::with_prefix("nodekeeper");

    let verdicts =
        Verdict::ALL.map(|it| (it.to_string(), usize::from(it == status.health.verdict)));
    registry.register("verdict", "1 for the node's current verdict", by("verdict", verdicts));
    let findings = Severity::ALL.map(|severity| {
        let matching = status.health.findings.iter().filter(|it| it.severity == severity);
        (severity.to_string(), matching.count())
    });
    registry.register("findings", "Current findings", by("severity", findings));
    if let Some(pass) = node.monitor.latest() {
        let age = ConstGauge::new(Uptime::now().since(pass.started).as_secs_f64());
        registry.register_with_unit(
            "probe_age",
            "Time since the last pass began",
            Unit::Seconds,
            age,
        );
    }
    let flag = |value: bool| ConstGauge::new(i64::from(value));
    let maintenance = &status.maintenance;
    registry.register("slot_held", "1 while the node holds a slot", flag(maintenance.holds_slot));
    let failed = maintenance.job.as_ref().is_some_and(|job| job.failed);
    registry.register("job_failed", "1 while the node has a failed job", flag(failed));

    let mut body = String::new();
    // Writing to a string cannot fail.
    let _ = text::encode(&mut body, &registry);
    body
}

fn by(
    label: &'static str,
    values: impl IntoIterator<Item = (String, usize)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).set(value.try_into().unwrap_or(i64::MAX));
    }
    family
}
