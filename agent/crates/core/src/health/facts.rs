//! Everything that is known about the node's hardware, before any rule is applied.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::amd::facts::AmdFacts;
use super::custom::Outcome;
use super::faults::occurrences::Occurrences;
use super::gpu::fabric_facts::FabricFacts;
use super::gpu::facts::GpuFacts;
use super::host::facts::HostFacts;
use super::kernel_log::facts::KernelLogFacts;
use super::learned::Learned;
use super::machine::Machine;
use super::nic::facts::LinkFacts;
use super::pci::PciAddress;
use super::pcie::facts::PcieFacts;
use super::trends::Trends;
use crate::selftest::record::SelfTestRecord;

/// Snapshots store this, so its JSON, and that of every type in it, is a stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    /// The boot is so recent that links may still be coming up.
    pub settling: bool,
    pub gpu: GpuFacts,
    pub amd: AmdFacts,
    pub fabric: FabricFacts,
    pub links: LinkFacts,
    pub pcie: PcieFacts,
    pub kernel_log: KernelLogFacts,
    /// The outcome of each custom check, by its name.
    pub custom: BTreeMap<String, Outcome>,
    pub machine: Machine,
    pub host: HostFacts,
    pub learned: Learned,
    /// Why `hardware.json` could not be read.
    #[serde(rename = "memoryError")]
    pub hardware_file_error: Option<String>,
    pub trends: Trends,
    /// The fatal faults that count towards `health.repeats`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recent_faults: Vec<Occurrences>,
    /// Why the fault record on disk could not be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_record_problem: Option<String>,
    #[serde(skip_serializing_if = "SelfTestRecord::is_empty")]
    pub self_tests: SelfTestRecord,
}

/// One of the names by which an operator may refer to a device.
pub(super) struct DeviceName {
    /// A PCI address, a GPU's UUID, or the kernel's name for a link.
    pub name: String,
    /// What findings call the device.
    pub device: String,
}

impl Facts {
    /// How many GPUs the machine has, of either maker.
    pub(super) fn gpu_count(&self) -> usize {
        self.gpu.count() + self.gpu.bus.amd_gpus.len()
    }

    /// Whether `device`, as findings call it, is an AMD Instinct GPU.
    pub(super) fn is_amd_gpu(&self, device: &str) -> bool {
        self.gpu.bus.amd_gpus.iter().any(|gpu| device.parse() == Ok(gpu.pci))
    }

    /// Every name of every device that is present, has been learned, or has had a fault.
    pub(super) fn device_names(&self) -> Vec<DeviceName> {
        let mut names = Vec::new();
        let mut add = |device: String, alias: Option<&str>| {
            if let Some(alias) = alias {
                names.push(DeviceName { name: alias.to_owned(), device: device.clone() });
            }
            names.push(DeviceName { name: device.clone(), device });
        };
        for link in self.links.all() {
            add(link.device(), Some(&link.name));
        }
        for link in self.learned.links.values() {
            add(link.device.clone(), Some(&link.name));
        }
        for (pci, gpu) in &self.learned.gpus {
            add(pci.to_string(), gpu.uuid.as_deref());
        }
        for bridge in self.pcie.errors.keys() {
            add(bridge.to_string(), None);
        }
        for (device, alias) in self.host.devices().chain(self.learned.host.devices()) {
            add(device.to_owned(), alias);
        }
        let on_record = self.recent_faults.iter().filter_map(|fault| fault.device.as_deref());
        for device in
            self.kernel_log.errors.devices().chain(on_record).chain(self.self_tests.devices())
        {
            add(device.to_owned(), None);
        }
        names
    }

    /// What findings call the device that an operator calls `name`.
    pub(super) fn device_named(&self, name: &str) -> Option<String> {
        // A PCI address has several spellings.
        let name = name.parse::<PciAddress>().map_or_else(|_| name.to_owned(), String::from);
        let known = self.device_names().into_iter().find(|known| known.name == name)?;
        Some(known.device)
    }
}
