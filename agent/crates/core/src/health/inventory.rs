//! What a node has, in the form that a job stores before maintenance and `verify` compares after it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::hardware::compare::compare;
use super::hardware::expected::{Expected, ExpectedGpu, ExpectedLink};
use super::hardware::seen::{Seen, SeenGpu, SeenLink, Unsupported};
use super::nic::link::LinkKey;
use super::nic::rate::Rate;
use super::pci::PciAddress;
use super::settings::NodeSettings;
use crate::model::check::{Check, Component};
use crate::model::finding::Finding;

/// The journal stores this as a job's baseline, so its JSON is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inventory {
    gpus: BTreeMap<PciAddress, GpuEntry>,
    /// Only links that are up.
    links: BTreeMap<LinkKey, LinkEntry>,
    /// Only `fatal` and `unknown` findings.
    faults: Vec<Finding>,
    /// Not stored: it only decides whether a fresh inventory may become a baseline.
    #[serde(skip)]
    is_settling: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct GpuEntry {
    #[serde(rename = "readable")]
    in_nvml: bool,
    #[serde(rename = "lanes")]
    pcie_lanes: Option<u64>,
    #[serde(default)]
    nvlinks: Option<u64>,
    /// Not stored: only a fresh inventory can have lost a reading.
    #[serde(skip)]
    unsupported: Unsupported,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct LinkEntry {
    #[serde(rename = "name")]
    label: String,
    #[serde(rename = "rateGbps")]
    rate: Option<Rate>,
}

impl Inventory {
    /// Leaves out the devices and readings that the config ignores, so `verify` never misses them.
    pub(super) fn new(
        seen: &Seen,
        findings: &[Finding],
        settings: &NodeSettings,
        is_ignored: impl Fn(&str) -> bool,
    ) -> Self {
        let checks_lanes = !settings.ignores_check(&Check::GpuPcieWidth);
        let checks_nvlinks = !settings.ignores_check(&Check::GpuNvlink);
        let mut inventory = Self::default();
        for (pci, gpu) in &seen.gpus {
            if !is_ignored(&pci.to_string()) {
                let entry = GpuEntry {
                    in_nvml: gpu.in_nvml,
                    pcie_lanes: if checks_lanes { gpu.pcie_lanes } else { None },
                    nvlinks: if checks_nvlinks { gpu.nvlinks } else { None },
                    unsupported: Unsupported {
                        pcie_lanes: checks_lanes && gpu.unsupported.pcie_lanes,
                        nvlinks: checks_nvlinks && gpu.unsupported.nvlinks,
                    },
                };
                inventory.gpus.insert(*pci, entry);
            }
        }
        for (key, link) in &seen.links {
            if link.up && !is_ignored(key.device()) {
                let entry = LinkEntry { label: link.label.clone(), rate: link.rate };
                inventory.links.insert(key.clone(), entry);
            }
        }
        let faults = findings.iter().filter(|finding| finding.severity.withholds_ready());
        inventory.faults.extend(faults.cloned());
        inventory
    }

    pub(super) fn mark_settling(&mut self) {
        self.is_settling = true;
    }

    /// Whether a link is down that may only be slow to come up after the boot. Such an inventory
    /// would make a baseline that expects too little.
    pub fn is_settling(&self) -> bool {
        self.is_settling
    }

    /// Every way in which the node is worse than at `baseline`: hardware that is gone or degraded,
    /// then new faults. `repaired` lists the faults that the job is meant to repair.
    pub fn losses_since(&self, baseline: &Self, repaired: &[Finding]) -> Vec<String> {
        let differences = compare(&baseline.to_expected(repaired), &self.to_seen());
        // Faults that predate the job are ignored, except on the device that it is repairing.
        let faults = self
            .faults
            .iter()
            .filter(|fault| !baseline.already_had(fault) || is_under_repair(fault, repaired));

        let mut losses = Vec::new();
        losses.extend(differences.gpus.iter().map(ToString::to_string));
        losses.extend(differences.links.iter().map(ToString::to_string));
        losses.extend(faults.map(ToString::to_string));
        losses
    }

    /// A fault that was fatal may read `unknown` while links settle, and is still the old fault.
    /// One that was `unknown` and is fatal is a new one.
    fn already_had(&self, fault: &Finding) -> bool {
        self.faults.iter().any(|old| old.is_same_fault(fault) && old.severity <= fault.severity)
    }

    fn to_expected(&self, repaired: &[Finding]) -> Expected {
        let mut expected = Expected::default();
        for (&pci, &GpuEntry { in_nvml, pcie_lanes, nvlinks, .. }) in &self.gpus {
            expected.gpus.push(ExpectedGpu { pci, in_nvml, nvlinks, pcie_lanes });
        }
        // A GPU that fell off the bus before the job is not in the baseline, and after a reboot it
        // has no fault either. Its repair must still bring it back.
        for pci in gpus_under_repair(repaired) {
            if !self.gpus.contains_key(&pci) {
                expected.gpus.push(ExpectedGpu::present(pci));
            }
        }
        for (key, link) in &self.links {
            let label = link.label.clone();
            expected.links.push(ExpectedLink { key: key.clone(), label, rate: link.rate });
        }
        expected
    }

    fn to_seen(&self) -> Seen {
        let mut seen = Seen::default();
        for (&pci, &GpuEntry { in_nvml, pcie_lanes, nvlinks, unsupported }) in &self.gpus {
            seen.gpus.insert(pci, SeenGpu { in_nvml, nvlinks, pcie_lanes, unsupported });
        }
        for (key, entry) in &self.links {
            let link = SeenLink {
                key: key.clone(),
                label: entry.label.clone(),
                up: true,
                state: "up".to_owned(),
                rate: entry.rate,
            };
            seen.links.insert(key.clone(), link);
        }
        seen
    }
}

fn is_under_repair(fault: &Finding, repaired: &[Finding]) -> bool {
    repaired.iter().any(|target| {
        target.is_same_fault(fault) || (target.device.is_some() && target.device == fault.device)
    })
}

fn gpus_under_repair(repaired: &[Finding]) -> BTreeSet<PciAddress> {
    repaired
        .iter()
        .filter(|fault| fault.check.component() == Some(Component::Gpu))
        .filter_map(|fault| fault.device.as_ref()?.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::finding::Action;

    fn inventory(stored: Value) -> Inventory {
        serde_json::from_value(stored).unwrap()
    }

    #[test]
    fn every_kind_of_lost_hardware_is_named() {
        let healthy = json!({"readable": true, "lanes": 16, "nvlinks": 18});
        let stored = json!({
            "gpus": {
                "0000:01:00.0": healthy,
                "0000:02:00.0": healthy,
                "0000:03:00.0": healthy,
                "0000:04:00.0": healthy,
            },
            "links": {
                "net/0000:05:00.0/0": {"name": "eth0", "rateGbps": 25},
                "rdma/0000:06:00.0/1": {"name": "mlx5_0 port 1", "rateGbps": 400},
            },
            "faults": [],
        });
        let baseline = inventory(stored.clone());
        let after = inventory(json!({
            "gpus": {
                "0000:02:00.0": {"readable": false},
                "0000:03:00.0": {"readable": true, "lanes": 8, "nvlinks": 17},
                "0000:04:00.0": {"readable": true, "lanes": 8, "nvlinks": 18},
            },
            "links": {"rdma/0000:06:00.0/1": {"name": "mlx5_1 port 1", "rateGbps": 200}},
            "faults": [],
        }));
        let losses = [
            "GPU 0000:01:00.0 is missing",
            "GPU 0000:02:00.0 is missing from NVML",
            "GPU 0000:03:00.0 has 17 NVLinks up, and had 18",
            "GPU 0000:04:00.0 has 8 PCIe lanes, and had 16",
            "eth0 is down or missing",
            "mlx5_1 port 1 runs at 200 Gb/s, and ran at 400 Gb/s",
        ];
        assert_eq!(after.losses_since(&baseline, &[]), losses);
        assert_eq!(baseline.losses_since(&after, &[]), [""; 0]);
        assert_eq!(json!(baseline), stored);
    }

    #[test]
    fn a_repaired_gpu_must_return_even_if_the_baseline_lacks_it() {
        let empty = Inventory::default();
        let losses = |check| {
            let fault = Finding::fatal(check, Action::Reboot, "").on("0000:01:00.0");
            empty.losses_since(&empty, &[fault])
        };
        assert_eq!(losses(Check::GpuXid), ["GPU 0000:01:00.0 is missing"]);
        assert_eq!(losses(Check::GpuSxid), [""; 0]);
        assert_eq!(losses(Check::NicKernel), [""; 0]);
    }
}
