//! NVIDIA GPUs on the PCI bus. This works with no driver loaded.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::health::pci::PciAddress;
use crate::health::sysfs::{self, Unreadable};

const NVIDIA: &str = "0x10de";
/// VGA and 3D controllers. The vendor alone would also count audio functions and switches.
const GPU_CLASSES: [&str; 2] = ["0x0300", "0x0302"];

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

pub fn read(sysfs: &Path) -> Facts {
    let mut facts = Facts::default();
    match sysfs::devices(sysfs, "bus/pci/devices") {
        Err(unreadable) => facts.unreadable.push(unreadable),
        Ok(devices) => {
            for (name, path) in devices {
                let Ok(pci) = name.parse() else { continue };
                match read_gpu(pci, &path) {
                    Ok(gpu) => facts.gpus.extend(gpu),
                    // Unplugged since the listing.
                    Err(_) if !path.exists() => {}
                    Err(unreadable) => facts.unreadable.push(unreadable.on(&pci)),
                }
            }
        }
    }
    facts
}

fn read_gpu(pci: PciAddress, path: &Path) -> Result<Option<BusGpu>, Unreadable> {
    if sysfs::value(&path.join("vendor"))? != NVIDIA || sysfs::is_virtual_function(path) {
        return Ok(None);
    }
    let class = sysfs::value(&path.join("class"))?;
    Ok(GPU_CLASSES
        .iter()
        .any(|prefix| class.starts_with(prefix))
        .then(|| BusGpu { pci, driver: sysfs::link_name(&path.join("driver")) }))
}
