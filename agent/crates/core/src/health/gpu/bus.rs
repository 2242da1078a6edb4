//! The NVIDIA GPUs on the PCI bus, which shows them even when no driver is loaded.

use serde::{Deserialize, Serialize};

use crate::health::pci::PciAddress;
use crate::health::unreadable::Unreadable;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BusFacts {
    pub gpus: Vec<BusGpu>,
    pub unreadable: Vec<Unreadable>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BusGpu {
    pub pci: PciAddress,
    /// The kernel driver that is bound to the GPU.
    pub driver: Option<String>,
}

impl BusFacts {
    /// The GPUs that are given to a virtual machine, and so are hidden from NVML on purpose.
    pub(super) fn passed_through(&self) -> impl Iterator<Item = PciAddress> {
        self.gpus.iter().filter(|gpu| gpu.is_passed_through()).map(|gpu| gpu.pci)
    }

    /// The GPUs that NVML should list.
    pub(super) fn of_host(&self) -> impl Iterator<Item = PciAddress> {
        self.gpus.iter().filter(|gpu| !gpu.is_passed_through()).map(|gpu| gpu.pci)
    }
}

impl BusGpu {
    fn is_passed_through(&self) -> bool {
        self.driver.as_deref().is_some_and(|driver| driver.contains("vfio"))
    }
}
