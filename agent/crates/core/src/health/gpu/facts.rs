//! What the probes read about the GPUs.

use serde::{Deserialize, Serialize};

use super::bus::BusFacts;
use super::fault::NvmlFault;
use super::readings::Readings;
use crate::health::pci::PciAddress;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuFacts {
    pub bus: BusFacts,
    /// `None` until NVML has been tried.
    pub nvml: Option<NvmlFacts>,
    /// Maintenance needs the driver, so NVML was not used: `nvml` is from an earlier pass, or absent.
    pub paused: bool,
    /// The processes that have the driver open. They are listed only when it needs to be free.
    pub holders: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NvmlFacts {
    /// Why NVML as a whole failed.
    pub fault: Option<NvmlFault>,
    pub driver_version: Option<String>,
    pub devices: Vec<NvmlDevice>,
    /// How long NVML took, if it answered and took longer than `health.timeout`.
    pub slow_ms: Option<u64>,
    /// The host has no driver of its own, and a pod can bring one, as under the GPU operator.
    pub driver_comes_from_pod: bool,
}

/// A GPU that NVML counts. It has only an index if NVML failed before it could be identified.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NvmlDevice {
    pub index: u32,
    /// Why this GPU could not be read.
    pub fault: Option<NvmlFault>,
    pub pci: Option<PciAddress>,
    pub uuid: Option<String>,
    /// The number that is printed on the board, which the GPUs of one board may share.
    pub serial: Option<String>,
    /// The model.
    pub name: Option<String>,
    pub readings: Readings,
}

/// A GPU as `agent status` lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub pci: PciAddress,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub vbios: Option<String>,
    /// The number of compute processes, if the driver reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processes: Option<u32>,
    #[serde(default, rename = "persistenceMode", skip_serializing_if = "Option::is_none")]
    pub persistence_mode: Option<bool>,
    /// The GPU can be reset only together with its NVLink peers.
    #[serde(default, rename = "resetsWithPeers", skip_serializing_if = "std::ops::Not::not")]
    pub resets_with_peers: bool,
}

impl NvmlFacts {
    pub fn failed(fault: NvmlFault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    /// NVML was never called, so nothing is known about the GPUs, and nothing is held against them.
    pub fn unread(cause: &str) -> Self {
        Self::failed(NvmlFault::Other(cause.to_owned()))
    }

    /// The GPUs on `bus` that NVML should list, and gives no address for.
    pub(crate) fn unlisted(&self, bus: &BusFacts) -> impl Iterator<Item = PciAddress> {
        bus.of_host().filter(|pci| self.devices.iter().all(|device| device.pci != Some(*pci)))
    }

    /// For each GPU that could not be opened, adds the passes before this one that could not either.
    /// Such a GPU has only its index to go by.
    pub fn count_failures_since(&mut self, previous: &Self) {
        for (device, before) in self.devices.iter_mut().zip(&previous.devices) {
            if let Some(NvmlFault::NoHandle { passes }) = &mut device.fault
                && let Some(NvmlFault::NoHandle { passes: earlier }) = before.fault
            {
                *passes = passes.saturating_add(earlier);
            }
        }
    }
}

/// The GPUs that every reset on this node must name, since they cannot be reset one by one.
pub fn reset_together(gpus: &[Gpu]) -> Vec<PciAddress> {
    gpus.iter().filter(|gpu| gpu.resets_with_peers).map(|gpu| gpu.pci).collect()
}

impl GpuFacts {
    pub(crate) fn devices(&self) -> impl Iterator<Item = &NvmlDevice> {
        self.nvml.iter().flat_map(|nvml| &nvml.devices)
    }

    /// The readings of each GPU that NVML could identify.
    pub(crate) fn readings(&self) -> impl Iterator<Item = (PciAddress, &Readings)> {
        self.devices().filter_map(|device| Some((device.pci?, &device.readings)))
    }

    /// The GPUs that NVML could identify.
    pub(crate) fn identified(&self) -> Vec<Gpu> {
        let identify = |device: &NvmlDevice| {
            Some(Gpu {
                pci: device.pci?,
                uuid: device.uuid.clone(),
                name: device.name.clone(),
                vbios: device.readings.vbios.clone(),
                processes: device.readings.processes,
                persistence_mode: device.readings.persistence_mode.get().ok(),
                resets_with_peers: device.readings.resets_with_peers(),
            })
        };
        self.devices().filter_map(identify).collect()
    }

    /// How many GPUs the machine has, including those that are passed through to a guest.
    pub(crate) fn count(&self) -> usize {
        // A sandbox may show GPUs through NVML and hide the bus.
        let of_host = self.bus.of_host().count().max(self.devices().count());
        of_host + self.bus.passed_through().count()
    }

    pub(crate) fn driver_version(&self) -> Option<String> {
        self.nvml.as_ref()?.driver_version.clone()
    }

    pub(crate) fn remove_ids(&mut self) {
        for device in self.nvml.iter_mut().flat_map(|nvml| &mut nvml.devices) {
            device.uuid = None;
            device.serial = None;
        }
    }
}
