//! GPUs, as the PCI bus and NVML each see them.
//!
//! To add a check: give [`Readings`] a field, fill it in `nvml.rs`, and add a rule to the table in
//! `rules.rs`.

pub(super) mod bus;
pub(super) mod child;
mod fault;
pub(super) mod library;
pub mod nvml;
mod rules;

use serde::{Deserialize, Serialize};

use super::pci::PciAddress;
use fault::{Fault, Reading};
pub(super) use rules::findings;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Facts {
    pub bus: bus::Facts,
    pub nvml: Option<NvmlFacts>,
    /// NVML was left alone for maintenance, so `nvml` is from an earlier pass or absent.
    pub paused: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NvmlFacts {
    /// What stopped NVML as a whole.
    fault: Option<Fault>,
    driver_version: Option<String>,
    devices: Vec<Device>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    index: u32,
    /// What stopped the reading of this GPU.
    fault: Option<Fault>,
    pci: Option<PciAddress>,
    uuid: Option<String>,
    name: Option<String>,
    readings: Readings,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Readings {
    /// Since the driver loaded. The lifetime count says nothing about today.
    uncorrectable_ecc_errors: Reading<u64>,
    row_remap_pending: Reading<bool>,
    row_remap_failed: Reading<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub pci: PciAddress,
    pub uuid: Option<String>,
    pub name: Option<String>,
}

impl Facts {
    fn devices(&self) -> impl Iterator<Item = &Device> {
        self.nvml.iter().flat_map(|nvml| &nvml.devices)
    }

    pub fn driver_version(&self) -> Option<String> {
        self.nvml.as_ref()?.driver_version.clone()
    }

    /// The GPUs that NVML could name.
    pub fn identified(&self) -> Vec<Gpu> {
        let identify = |device: &Device| {
            Some(Gpu { pci: device.pci?, uuid: device.uuid.clone(), name: device.name.clone() })
        };
        self.devices().filter_map(identify).collect()
    }

    pub fn forget_identifiers(&mut self) {
        for device in self.nvml.iter_mut().flat_map(|nvml| &mut nvml.devices) {
            device.uuid = None;
        }
    }
}
