//! What the probes read about the host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::nvme::Drive;
use super::raid::{Array, ArrayState};
use crate::health::WHOLE_NODE;

// The names of counters and levels. They are stored.
pub(super) const CORRECTED: &str = "corrected";
pub(super) const UNCORRECTED: &str = "uncorrected";
pub(super) const CORRUPTED: &str = "corruptedKiB";
pub(super) const MEDIA_ERRORS: &str = "mediaErrors";
pub(super) const EXT4_ERRORS: &str = "ext4Errors";
pub(super) const MISSING_MEMBERS: &str = "missingMembers";
pub(super) const FAILED: &str = "failed";
pub(super) const INACTIVE: &str = "inactive";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostFacts {
    pub memory: Option<Memory>,
    /// By name, such as `mc0`.
    pub memory_controllers: BTreeMap<String, MemoryController>,
    pub drives: Vec<Drive>,
    /// The PCI addresses of the drives that are bound to vfio or uio, for a guest or for SPDK.
    pub lent_drives: Vec<String>,
    pub arrays: Vec<Array>,
    /// The errors that each mounted ext4 filesystem has recorded, by its block device's name.
    pub ext4_errors: BTreeMap<String, u64>,
    /// `None` unless a test write to the state folder's filesystem shows a fault.
    pub write_fault: Option<WriteFault>,
    pub is_clock_synchronised: Option<bool>,
    /// Why each of these sources could not be read. Its facts are the last that were read, if any.
    pub unread: BTreeMap<Source, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Memory,
    Edac,
    Nvme,
    NvmeHealth,
    Raid,
    Ext4,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub size: MemorySize,
    /// What the kernel has taken out of use after errors.
    #[serde(rename = "corruptedKiB")]
    pub corrupted_kib: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemorySize {
    pub mib: u64,
    /// `mib` is what firmware gave the NUMA nodes that have CPUs. Otherwise it is `MemTotal`, which
    /// also moves with `crashkernel`, a balloon, the page size, and memory that a GPU driver adds.
    pub is_installed: bool,
    /// The CPUs that are present, online or not.
    pub cpus: Option<u64>,
    pub is_virtual_machine: bool,
}

/// Its counts start again at each boot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemoryController {
    pub errors: MemoryErrors,
    /// By label. Only DIMMs that have had errors are listed.
    pub dimms: BTreeMap<String, MemoryErrors>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemoryErrors {
    pub corrected: u64,
    pub uncorrected: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WriteFault {
    Failed { cause: String },
    Stalled { seconds: u64 },
}

impl HostFacts {
    /// The counters whose growth is tracked: what findings call the device, a name, and the value.
    pub(crate) fn counters(&self) -> impl Iterator<Item = (&str, &'static str, u64)> {
        let corrected = self
            .memory_controllers
            .iter()
            .map(|(name, controller)| (name.as_str(), CORRECTED, controller.errors.corrected));
        let media_errors = self.drives.iter().filter_map(|drive| {
            Some((drive.device.as_str(), MEDIA_ERRORS, drive.health?.media_errors))
        });
        corrected.chain(media_errors)
    }

    /// How bad each lasting fault is, for `agent accept`: what findings call the device, a name,
    /// and a level above 0.
    pub(super) fn levels(&self) -> Vec<(&str, &'static str, u64)> {
        let mut levels = Vec::new();
        levels.extend(self.memory.map(|memory| (WHOLE_NODE, CORRUPTED, memory.corrupted_kib)));
        for (name, controller) in &self.memory_controllers {
            levels.push((name, UNCORRECTED, controller.errors.uncorrected));
        }
        for drive in &self.drives {
            levels.extend(drive.faults().map(|fault| (drive.device.as_str(), fault.into(), 1)));
        }
        for array in &self.arrays {
            levels.push((&array.name, MISSING_MEMBERS, array.missing));
            levels.push((&array.name, FAILED, array.has_failed().into()));
            levels.push((&array.name, INACTIVE, (array.state == ArrayState::Inactive).into()));
        }
        for (device, errors) in &self.ext4_errors {
            levels.push((device, EXT4_ERRORS, *errors));
        }
        levels.retain(|(_, _, level)| *level > 0);
        levels
    }

    /// The sources that could fail the node, and that have something to say on this host.
    pub(super) fn vital_sources(&self) -> impl Iterator<Item = Source> + use<> {
        [
            (Source::Memory, self.memory.is_some()),
            (Source::Edac, !self.memory_controllers.is_empty()),
            (Source::Nvme, !self.drives.is_empty()),
            (Source::Raid, !self.arrays.is_empty()),
        ]
        .into_iter()
        .filter_map(|(source, has_facts)| has_facts.then_some(source))
    }

    /// What findings call each device, with another name by which an operator may know it.
    pub(crate) fn devices(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let drives = self.drives.iter().flat_map(|drive| {
            [Some(drive.name.as_str()), drive.serial.as_deref()]
                .map(|alias| (drive.device.as_str(), alias))
        });
        let arrays = self.arrays.iter().map(|array| &array.name);
        let others = self.memory_controllers.keys().chain(self.ext4_errors.keys()).chain(arrays);
        drives.chain(others.map(|name| (name.as_str(), None)))
    }

    /// Returns each serial number with its drive's PCI address.
    pub(crate) fn remove_serial_numbers(&mut self) -> Vec<(String, String)> {
        let drives = self.drives.iter_mut();
        drives.filter_map(|drive| Some((drive.serial.take()?, drive.device.clone()))).collect()
    }
}
