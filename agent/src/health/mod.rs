//! Is the hardware fit for work? Probes read [`Facts`]; pure rules turn them into [`Health`].

mod finding;
pub mod gpu;
mod inventory;
mod monitor;
mod nic;
mod pci;
mod probe;
mod snapshot;
mod sysfs;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use finding::{Action, Finding, Severity, Verdict};
pub use inventory::Inventory;
pub use monitor::Monitor;
pub use nic::{Nic, Port};
pub use probe::Prober;
pub use snapshot::Snapshot;

use crate::document::{Period, or_default};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub interval: Period,
    pub timeout: Period,
    #[serde(deserialize_with = "Period::or_zero")]
    pub settle_after_boot: Duration,
    pub nvml_library: Option<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub expect: Expect,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            interval: Period::seconds(30),
            timeout: Period::seconds(20),
            settle_after_boot: Duration::from_mins(5),
            nvml_library: None,
            expect: Expect::default(),
        }
    }
}

/// The least that a healthy node has.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expect {
    pub gpus: Option<usize>,
    pub rdma_ports: Option<usize>,
    pub rdma_rate_gbps: Option<nic::Rate>,
    #[serde(deserialize_with = "or_default")]
    pub nics: Vec<String>,
}

/// All that one pass read, with no judgement in it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    /// The boot is so recent that links may still be coming up.
    settling: bool,
    gpu: gpu::Facts,
    links: nic::Facts,
}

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
        }
    }

    /// The finding that decides a verdict other than `ready`.
    pub fn worst(&self) -> Option<&Finding> {
        self.findings.first().filter(|finding| finding.severity.withholds_ready())
    }
}

/// `seen_up` holds the links that earlier passes found working.
fn judge(facts: &Facts, expect: &Expect, seen_up: &nic::SeenUp) -> Health {
    let mut findings = gpu::findings(&facts.gpu, expect.gpus);
    findings.extend(nic::findings(&facts.links, expect, seen_up, facts.settling));
    findings.sort_by_key(|finding| finding.severity);
    Health {
        verdict: Verdict::of(&findings),
        driver_version: facts.gpu.driver_version(),
        gpus: facts.gpu.identified(),
        ports: facts.links.ports(),
        nics: facts.links.nics(),
        findings,
    }
}
