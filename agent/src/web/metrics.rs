//! The metrics of one scrape. They are built afresh each time, so that a device or package that is
//! gone leaves no stale series.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::AtomicU64;

use nodekeeper_core::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels<'a> = &'a [(&'static str, &'a dyn Display)];
type OwnedLabels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Metrics {
    gauges: BTreeMap<&'static str, Metric<Gauge<f64, AtomicU64>>>,
    counters: BTreeMap<&'static str, Metric<Counter<f64, AtomicU64>>>,
}

struct Metric<M> {
    help: &'static str,
    series: Family<OwnedLabels, M>,
}

impl<M: Default> Metric<M> {
    fn new(help: &'static str) -> Self {
        Self { help, series: Family::default() }
    }
}

/// The encoder escapes quotes and line ends, but not a terminal's control characters.
fn printable(labels: Labels) -> OwnedLabels {
    labels.iter().map(|(key, value)| (*key, text::printable(&value.to_string()))).collect()
}

impl Metrics {
    pub fn set(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        let metric = self.gauges.entry(name).or_insert_with(|| Metric::new(help));
        metric.series.get_or_create(&printable(labels)).set(value);
    }

    /// A counter. The encoder adds `_total` to its name.
    #[cfg(feature = "remote")]
    pub fn total(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        let metric = self.counters.entry(name).or_insert_with(|| Metric::new(help));
        metric.series.get_or_create(&printable(labels)).inc_by(value);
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
        for (name, Metric { help, series }) in self.gauges {
            registry.register(name, help, series);
        }
        for (name, Metric { help, series }) in self.counters {
            registry.register(name, help, series);
        }
        let mut body = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut body, &registry);
        body
    }
}
