use serde::{Deserialize, Serialize};

use super::nic::{Nic, Port};
use super::{gpu, machine};
use crate::model::finding::{Finding, Severity, Verdict};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub verdict: Verdict,
    pub driver_version: Option<String>,
    pub gpus: Vec<gpu::Gpu>,
    pub ports: Vec<Port>,
    pub nics: Vec<Nic>,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub profile: Option<String>,
    pub host: Option<machine::Machine>,
}

impl Health {
    /// The health of a node that nobody has looked at.
    pub fn unknown(check: &str, message: &str) -> Self {
        Self {
            verdict: Verdict::Unknown,
            driver_version: None,
            gpus: Vec::new(),
            ports: Vec::new(),
            nics: Vec::new(),
            findings: vec![Finding::unknown(check, message)],
            profile: None,
            host: None,
        }
    }

    /// Adds findings that come from elsewhere, and have no say in the verdict.
    pub fn with_warnings(mut self, warnings: &[Finding]) -> Self {
        let at = self.findings.partition_point(|it| it.severity <= Severity::Warning);
        self.findings.splice(at..at, warnings.iter().cloned());
        self
    }

    pub fn busy_gpus(&self) -> u32 {
        self.gpus.iter().map(|gpu| u32::from(gpu.processes > Some(0))).sum()
    }

    /// The finding that decides a verdict other than `ready`.
    pub fn worst(&self) -> Option<&Finding> {
        self.findings.first().filter(|finding| finding.severity.withholds_ready())
    }
}
