//! What the agent serves on its HTTP port.

use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::text;

use super::running_agent::RunningAgent;
use super::{metrics, status};
use crate::web::metrics::Metrics;
use crate::web::server::{Readiness, Site};

#[derive(Clone)]
pub struct AgentSite(pub RunningAgent);

impl Site for AgentSite {
    /// Ready when the hardware is. The body has the verdict, and then a line for each finding.
    fn readiness(&self) -> Readiness {
        let health = self.0.health();
        let mut lines = vec![status::headline(&health)];
        for finding in &health.findings {
            lines.push(format!("{} {} {finding}", finding.severity, finding.check));
        }
        Readiness {
            is_ready: health.verdict == Verdict::Ready,
            body: lines.iter().map(|line| text::printable(line) + "\n").collect(),
        }
    }

    fn metrics(&self) -> Metrics {
        metrics::collect(&self.0)
    }
}
