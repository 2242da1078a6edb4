//! What a node has, in the form that a job stores before maintenance and `verify` compares after it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use serde::{Deserialize, Serialize};

use super::facts::Facts;
use super::hardware::compare::compare;
use super::hardware::expected::{Expected, ExpectedGpu, ExpectedLink};
use super::hardware::seen::{Seen, SeenGpu, SeenLink, Unsupported};
use super::identity::{self, Identity};
use super::nic::link::{Link, LinkKey};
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
    /// Not stored: only a fresh inventory can explain why a link is not in it.
    #[serde(skip)]
    unlisted: Unlisted,
    /// Not stored: it only decides whether a fresh inventory may become a baseline.
    #[serde(skip)]
    is_settling: bool,
}

/// What is known of the links that an inventory does not list as up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Unlisted {
    /// Those that are lent or switched off.
    away: BTreeSet<LinkKey>,
    /// Those that are down, or gone without having been detached.
    attached: BTreeSet<LinkKey>,
    /// The management planes of ports, which an older agent's baseline took for ports.
    not_hardware: BTreeSet<LinkKey>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct GpuEntry {
    #[serde(rename = "readable")]
    in_nvml: bool,
    #[serde(rename = "lanes")]
    pcie_lanes: Option<u64>,
    #[serde(default)]
    nvlinks: Option<u64>,
    #[serde(default, rename = "xgmiLinks", skip_serializing_if = "Option::is_none")]
    xgmi_links: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    uuid: Option<String>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(default, rename = "isHotPlugged", skip_serializing_if = "std::ops::Not::not")]
    is_hot_plugged: bool,
}

impl Unlisted {
    fn new(seen: &Seen, facts: &Facts) -> Self {
        let ports = facts.links.rdma.links.iter().map(Link::key);
        Self {
            away: seen.absences.keys().filter(|key| seen.is_away(key)).cloned().collect(),
            attached: seen.links.keys().chain(facts.learned.links.keys()).cloned().collect(),
            not_hardware: ports.filter(|key| !seen.links.contains_key(key)).collect(),
        }
    }

    /// Whether a link of the baseline need not be up.
    fn is_exempt(&self, key: &LinkKey, link: &LinkEntry, is_drained: bool) -> bool {
        (self.away.contains(key) && !is_drained)
            || (link.is_hot_plugged && !self.attached.contains(key))
            || self.not_hardware.contains(key)
    }
}

impl Inventory {
    /// Leaves out the devices and readings that the config ignores, so `verify` never misses them.
    pub(super) fn new(
        seen: &Seen,
        facts: &Facts,
        findings: &[Finding],
        settings: &NodeSettings,
        is_ignored: impl Fn(&str) -> bool,
    ) -> Self {
        let checks_lanes = !settings.ignores_check(&Check::GpuPcieWidth);
        let checks_nvlinks = !settings.ignores_check(&Check::GpuNvlink);
        let checks_xgmi = !settings.ignores_check(&Check::GpuXgmi);
        let mut inventory = Self { unlisted: Unlisted::new(seen, facts), ..Self::default() };
        for (pci, gpu) in &seen.gpus {
            if !is_ignored(&pci.to_string()) {
                let entry = GpuEntry {
                    in_nvml: gpu.in_nvml,
                    pcie_lanes: if checks_lanes { gpu.pcie_lanes } else { None },
                    nvlinks: if checks_nvlinks { gpu.nvlinks } else { None },
                    xgmi_links: if checks_xgmi { gpu.xgmi_links } else { None },
                    uuid: facts.learned.gpus.get(pci).and_then(|gpu| gpu.uuid.clone()),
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
                let SeenLink { label, rate, id, is_hot_plugged, .. } = link.clone();
                inventory.links.insert(key.clone(), LinkEntry { label, rate, id, is_hot_plugged });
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

    #[must_use]
    pub fn without_failed_self_tests(mut self) -> Self {
        self.faults.retain(|fault| !matches!(fault.check, Check::SelfTest(_)));
        self
    }

    /// Every way in which the node is worse than at `baseline`: hardware that is gone or degraded,
    /// then new faults. `repaired` lists the faults that the job is meant to repair.
    ///
    /// On a node that `is_drained` no pod can have taken a link. One that looks lent or switched off
    /// is then the job's doing, as when it has left a driver's module unloaded.
    pub fn losses_since(
        &self,
        baseline: &Self,
        repaired: &[Finding],
        is_drained: bool,
    ) -> Vec<String> {
        let (mut baseline, mut repaired) = (baseline.clone(), repaired.to_vec());
        // A GPU that fell off the bus before the job is not in the baseline, and after a reboot it
        // has no fault either. Its repair must still bring it back.
        for pci in gpus_under_repair(&repaired) {
            baseline.gpus.entry(pci).or_default();
        }
        baseline.follow(self, &mut repaired);
        baseline.links.retain(|key, link| !self.unlisted.is_exempt(key, link, is_drained));
        let differences = compare(&baseline.to_expected(), &self.to_seen());
        // Faults that predate the job are ignored, except on the device that it is repairing.
        let faults = self
            .faults
            .iter()
            .filter(|fault| !baseline.already_had(fault) || is_under_repair(fault, &repaired));

        let mut losses = Vec::new();
        losses.extend(differences.gpus.iter().map(ToString::to_string));
        losses.extend(differences.links.iter().map(ToString::to_string));
        losses.extend(faults.map(ToString::to_string));
        losses
    }

    /// A fault that was fatal may read `unknown` while links settle, and is still the old fault.
    /// One that was `unknown` and is fatal is a new one, except for an absent driver, which is
    /// `unknown` only because the boot is recent.
    fn already_had(&self, fault: &Finding) -> bool {
        let is_no_worse =
            |old: &Finding| old.severity <= fault.severity || old.check == Check::GpuDriver;
        self.faults.iter().any(|old| old.is_same_fault(fault) && is_no_worse(old))
    }

    /// Moves this inventory's devices to where they are in `present`, with the faults on them and those
    /// in `other_faults`.
    fn follow(&mut self, present: &Self, other_faults: &mut [Finding]) {
        let gpus = identity::follow(self.gpu_identities(), present.gpu_identities());
        let links = identity::follow(self.link_identities(), present.link_identities());
        let mut devices = BTreeMap::new();
        devices.extend(gpus.iter().map(|(old, new)| (old.to_string(), new.to_string())));
        devices.extend(links.iter().map(|(old, new)| (old.device().into(), new.device().into())));
        for fault in self.faults.iter_mut().chain(other_faults) {
            if let Some(moved) = fault.device.as_ref().and_then(|device| devices.get(device)) {
                fault.device = Some(moved.clone());
            }
        }
        self.gpus = identity::apply(&gpus, mem::take(&mut self.gpus));
        self.links = identity::apply(&links, mem::take(&mut self.links));
    }

    fn gpu_identities(&self) -> Vec<Identity<'_, PciAddress, ()>> {
        let gpus = self.gpus.iter();
        gpus.map(|(&key, gpu)| Identity { key, id: gpu.uuid.as_deref(), likeness: Some(()) })
            .collect()
    }

    /// A link that was down before the job must not pass for one that the job has lost, so another
    /// card replaces one only under the same name.
    fn link_identities(&self) -> Vec<Identity<'_, LinkKey, &str>> {
        let links = self.links.iter().map(|(key, link)| Identity {
            key: key.clone(),
            id: link.id.as_deref(),
            likeness: Some(link.label.as_str()),
        });
        links.collect()
    }

    fn to_expected(&self) -> Expected {
        let mut expected = Expected::default();
        for (&pci, &GpuEntry { in_nvml, pcie_lanes, nvlinks, xgmi_links, .. }) in &self.gpus {
            expected.gpus.push(ExpectedGpu { pci, in_nvml, nvlinks, xgmi_links, pcie_lanes });
        }
        for (key, link) in &self.links {
            let label = link.label.clone();
            expected.links.push(ExpectedLink { key: key.clone(), label, rate: link.rate });
        }
        expected
    }

    fn to_seen(&self) -> Seen {
        let mut seen = Seen::default();
        for (&pci, gpu) in &self.gpus {
            let GpuEntry { in_nvml, pcie_lanes, nvlinks, xgmi_links, unsupported, .. } = *gpu;
            seen.gpus
                .insert(pci, SeenGpu { in_nvml, nvlinks, xgmi_links, pcie_lanes, unsupported });
        }
        for (key, entry) in &self.links {
            let link = SeenLink {
                key: key.clone(),
                label: entry.label.clone(),
                up: true,
                state: "up".to_owned(),
                rate: entry.rate,
                id: entry.id.clone(),
                is_hot_plugged: entry.is_hot_plugged,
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
        assert_eq!(after.losses_since(&baseline, &[], true), losses);
        assert_eq!(baseline.losses_since(&after, &[], true), [""; 0]);
        assert_eq!(json!(baseline), stored);
    }

    #[test]
    fn a_repaired_gpu_must_return_even_if_the_baseline_lacks_it() {
        let empty = Inventory::default();
        let losses = |check| {
            let fault = Finding::fatal(check, Action::Reboot, "").on("0000:01:00.0");
            empty.losses_since(&empty, &[fault], true)
        };
        assert_eq!(losses(Check::GpuXid), ["GPU 0000:01:00.0 is missing"]);
        assert_eq!(losses(Check::GpuSxid), [""; 0]);
        assert_eq!(losses(Check::NicKernel), [""; 0]);
    }
}
