//! Gauges for one scrape. They are built afresh each time, so that a device or package that is
//! gone leaves no stale series.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::AtomicU64;

use nodekeeper_core::text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels<'a> = &'a [(&'static str, &'a dyn Display)];
type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

#[derive(Default)]
pub struct Metrics(BTreeMap<&'static str, Metric>);

struct Metric {
    help: &'static str,
    gauges: Gauges,
}

impl Metrics {
    pub fn set(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        // The encoder escapes quotes and line ends, but not a terminal's control characters.
        let labels = labels.iter().map(|(key, value)| (*key, text::printable(&value.to_string())));
        let metric =
            self.0.entry(name).or_insert_with(|| Metric { help, gauges: Gauges::default() });
        metric.gauges.get_or_create(&labels.collect()).set(value);
    }

    #[expect(clippy::cast_precision_loss, reason = "Prometheus keeps every value as a float")]
    pub fn count(&mut self, name: &'static str, help: &'static str, labels: Labels, value: u64) {
        self.set(name, help, labels, value as f64);
    }

    pub fn flag(&mut self, name: &'static str, help: &'static str, labels: Labels, value: bool) {
        self.count(name, help, labels, value.into());
    }

    /// The OpenMetrics text, with `nodekeeper_` before each name.
    pub fn encode(self) -> String {
        let mut registry = Registry::with_prefix("nodekeeper");
        for (name, Metric { help, gauges }) in self.0 {
            registry.register(name, help, gauges);
        }
        let mut body = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut body, &registry);
        body
    }
}
