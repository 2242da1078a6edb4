//! The node's health as `agent check` and `agent status` report it.

use serde::{Deserialize, Serialize};

use super::gpu::facts::Gpu;
use super::machine::Machine;
use super::nic::facts::{Nic, Port};
use crate::model::check::Check;
use crate::model::finding::{Finding, Severity, Verdict};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub verdict: Verdict,
    pub driver_version: Option<String>,
    pub gpus: Vec<Gpu>,
    pub ports: Vec<Port>,
    pub nics: Vec<Nic>,
    /// Ordered worst first.
    pub findings: Vec<Finding>,
    /// The name of the profile in the config that matches this node.
    pub profile: Option<String>,
    pub host: Option<Machine>,
}

impl Health {
    /// The health of a node that has not been probed.
    pub fn unknown(check: Check, message: &str) -> Self {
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

    /// Adds warnings that do not come from a probe, such as package drift. The verdict stays.
    pub fn with_warnings(mut self, warnings: &[Finding]) -> Self {
        let end = self.findings.partition_point(|finding| finding.severity <= Severity::Warning);
        self.findings.splice(end..end, warnings.iter().cloned());
        self
    }

    /// How many GPUs are running a compute process.
    pub fn busy_gpus(&self) -> u32 {
        self.gpus.iter().map(|gpu| u32::from(gpu.processes > Some(0))).sum()
    }

    /// The finding that decides a verdict other than `ready`.
    pub fn worst(&self) -> Option<&Finding> {
        self.findings.first().filter(|finding| finding.severity.withholds_ready())
    }
}
