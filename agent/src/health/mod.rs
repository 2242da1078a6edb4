//! Is the hardware fit for work?
//!
//! Probes put what they read on the [`board`] as [`Facts`], and the pure [`judge`] turns those into
//! [`Health`]. Whatever needs a memory (trends, learned hardware) is part of the facts, so a
//! [`Snapshot`] of them gives the same verdict anywhere.

mod board;
mod checks;
mod custom;
mod finding;
pub mod gpu;
mod inventory;
mod judge;
mod kernel_log;
mod machine;
mod memory;
mod monitor;
mod nic;
mod pci;
mod probe;
mod settings;
mod snapshot;
mod sysfs;
mod trend;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use finding::{Action, Finding, Severity, Verdict};
pub use inventory::Inventory;
pub use monitor::Monitor;
pub use nic::{Nic, Port};
pub use probe::Prober;
pub use settings::Settings;
pub use snapshot::Snapshot;

/// All that is known, with no judgement in it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    /// The boot is so recent that links may still be coming up.
    settling: bool,
    gpu: gpu::Facts,
    links: nic::Facts,
    kernel_log: kernel_log::Facts,
    custom: BTreeMap<String, custom::Outcome>,
    machine: machine::Machine,
    learned: memory::Learned,
    /// Why the learned hardware could not be read or stored.
    memory_error: Option<String>,
    trends: trend::Trends,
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
    pub profile: Option<String>,
    pub host: Option<machine::Machine>,
}

impl Facts {
    /// Every name of every device that is or was here, with what findings call that device.
    fn device_names(&self) -> Vec<(String, String)> {
        let links = self.links.all().map(|link| (Some(link.name.clone()), link.device()));
        let learned =
            self.learned.links.values().map(|link| (Some(link.name.clone()), link.device.clone()));
        let gpus = self.learned.gpus.iter().map(|(pci, gpu)| (gpu.uuid.clone(), pci.to_string()));
        let logged = self.kernel_log.tally.devices().map(|device| (None, device.clone()));
        let names = |(name, device): (Option<String>, String)| {
            name.into_iter().chain([device.clone()]).map(move |it| (it, device.clone()))
        };
        links.chain(learned).chain(gpus).chain(logged).flat_map(names).collect()
    }

    fn device_named(&self, name: &str) -> Option<String> {
        let name = name.parse::<pci::PciAddress>().map_or_else(|_| name.to_owned(), String::from);
        self.device_names().into_iter().find(|(it, _)| *it == name).map(|(_, device)| device)
    }
}

/// One number about one device, for metrics.
#[derive(Debug, Clone)]
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub value: u64,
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
