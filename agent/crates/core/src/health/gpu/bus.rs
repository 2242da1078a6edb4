//! NVIDIA GPUs on the PCI bus. This works with no driver loaded.

use serde::{Deserialize, Serialize};

use crate::health::pci::PciAddress;
use crate::health::unreadable::Unreadable;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub gpus: Vec<BusGpu>,
    pub unreadable: Vec<Unreadable>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BusGpu {
    pub pci: PciAddress,
    pub driver: Option<String>,
}

impl BusGpu {
    /// Handed to a virtual machine, and so hidden from NVML on purpose.
    pub fn is_passed_through(&self) -> bool {
        self.driver.as_deref().is_some_and(|driver| driver.contains("vfio"))
    }
}
