//! GPUs, as the PCI bus and NVML each see them.
//!
//! To add a check: give [`Readings`] a field and fill it in `readings.rs`, then add a rule to the
//! table in `device_rules.rs`.

pub mod bus;
pub mod device_rules;
pub mod fault;
pub mod readings;
pub mod rules;

use self::fault::Fault;
use self::readings::Readings;
use serde::{Deserialize, Serialize};

use super::gauge::Gauge;
use super::learned::Learned;
use super::pci::PciAddress;

const PCIE_REPLAYS: &str = "pcie_replays";
const NVLINK_ERRORS: &str = "nvlink_errors";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub bus: bus::Facts,
    pub nvml: Option<NvmlFacts>,
    /// NVML was left alone for maintenance, so `nvml` is from an earlier pass or absent.
    pub paused: bool,
    /// The processes that have the driver open. They are sought only when it needs to be free.
    pub holders: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NvmlFacts {
    /// What stopped NVML as a whole.
    pub fault: Option<Fault>,
    pub driver_version: Option<String>,
    pub devices: Vec<Device>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub index: u32,
    /// What stopped the reading of this GPU.
    pub fault: Option<Fault>,
    pub pci: Option<PciAddress>,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub readings: Readings,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub pci: PciAddress,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub vbios: Option<String>,
    /// Compute processes, where the driver tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processes: Option<u32>,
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
            Some(Gpu {
                pci: device.pci?,
                uuid: device.uuid.clone(),
                name: device.name.clone(),
                vbios: device.readings.vbios.clone(),
                processes: device.readings.processes,
            })
        };
        self.devices().filter_map(identify).collect()
    }

    pub fn has_any(&self) -> bool {
        !self.bus.gpus.is_empty() || self.devices().next().is_some()
    }

    fn addressed(&self) -> impl Iterator<Item = (PciAddress, &Readings)> {
        self.devices().filter_map(|device| Some((device.pci?, &device.readings)))
    }

    /// Each GPU's PCIe lanes, where they matter, and its NVLinks that are up.
    pub fn widths(&self) -> impl Iterator<Item = (PciAddress, Option<u64>, Option<u64>)> {
        self.addressed().map(|(pci, read)| {
            let lanes = read.pcie_lanes.get().ok().filter(|_| read.uses_pcie());
            (pci, lanes, read.nvlinks_up.get().ok().filter(|_| !read.has_mig()))
        })
    }

    /// Each GPU, the name of a counter, and its value.
    pub fn counters(&self) -> impl Iterator<Item = (String, String, u64)> {
        self.addressed().flat_map(|(pci, read)| {
            let counters =
                [(PCIE_REPLAYS, &read.pcie_replays), (NVLINK_ERRORS, &read.nvlink_errors)];
            counters.into_iter().filter_map(move |(name, it)| {
                Some((pci.to_string(), name.to_owned(), it.get().ok()?))
            })
        })
    }

    pub fn slowed(&self) -> impl Iterator<Item = String> {
        let is_slowed = |read: &Readings| {
            read.clock_reasons.get().is_ok_and(|it| it & device_rules::HARDWARE_SLOWDOWN != 0)
        };
        self.addressed()
            .filter(move |(_, read)| !self.paused && is_slowed(read))
            .map(|(pci, _)| pci.to_string())
    }

    pub fn teach(&self, learned: &mut Learned) {
        for gpu in &self.bus.gpus {
            learned.gpus.entry(gpu.pci).or_default();
        }
        for (device, pci) in self.devices().filter_map(|device| Some((device, device.pci?))) {
            let (known, read) = (learned.gpus.entry(pci).or_default(), &device.readings);
            known.name = device.name.clone().or(known.name.take());
            known.uuid = device.uuid.clone().or(known.uuid.take());
            known.nvlinks = known.nvlinks.max(read.nvlinks_up.get().unwrap_or(0));
            // Without persistence mode, the driver may forget its count as soon as we let go of it.
            if let (Ok(false), Ok(errors @ 1..)) =
                (read.persistence_mode.get(), read.uncorrectable_ecc_errors.get())
            {
                learned.ecc_errors.insert(pci, errors);
            }
        }
    }

    pub fn gauges(&self) -> impl Iterator<Item = Gauge> {
        self.addressed().filter(|_| !self.paused).flat_map(|(pci, read)| {
            let all = [
                ("gpu_temperature_celsius", "The GPU's temperature", &read.temperature),
                (
                    "gpu_memory_temperature_celsius",
                    "The temperature of its memory",
                    &read.memory_temperature,
                ),
                (
                    "gpu_uncorrectable_ecc_errors",
                    "Since the driver loaded",
                    &read.uncorrectable_ecc_errors,
                ),
                (
                    "gpu_recovery_action",
                    "What the driver asks for; 0 is nothing",
                    &read.recovery_action,
                ),
                ("gpu_pcie_lanes", "PCIe lanes in use", &read.pcie_lanes),
                ("gpu_pcie_replays", "The GPU's count of PCIe replays", &read.pcie_replays),
                ("gpu_nvlinks_up", "NVLinks that are up", &read.nvlinks_up),
                ("gpu_nvlink_errors", "The sum of the NVLink error counters", &read.nvlink_errors),
            ];
            let gauge = move |(name, help, it): (_, _, &fault::Reading<u64>)| {
                Some(Gauge {
                    name,
                    help,
                    labels: vec![("gpu", pci.to_string())],
                    value: it.get().ok()?,
                })
            };
            all.into_iter().filter_map(gauge)
        })
    }

    pub fn forget_identifiers(&mut self) {
        for device in self.nvml.iter_mut().flat_map(|nvml| &mut nvml.devices) {
            device.uuid = None;
        }
    }
}
