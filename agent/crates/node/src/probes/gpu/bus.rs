//! Lists the NVIDIA GPUs on the PCI bus, from sysfs.

use std::path::Path;

use nodekeeper_core::health::gpu::bus::{BusFacts, BusGpu};
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::health::unreadable::Unreadable;

use crate::probes::sysfs;

const NVIDIA_VENDOR_ID: &str = "0x10de";
/// VGA and 3D controllers. The vendor alone would also count audio functions and switches.
const GPU_CLASSES: [&str; 2] = ["0x0300", "0x0302"];

pub fn read(sysfs: &Path) -> BusFacts {
    let devices = match sysfs::devices(sysfs, "bus/pci/devices") {
        Ok(devices) => devices,
        Err(unreadable) => return BusFacts { gpus: Vec::new(), unreadable: vec![unreadable] },
    };
    let mut facts = BusFacts::default();
    for (name, path) in devices {
        let Ok(pci) = name.parse::<PciAddress>() else { continue };
        match is_gpu(&path) {
            Ok(true) => {
                facts.gpus.push(BusGpu { pci, driver: sysfs::link_name(&path.join("driver")) });
            }
            Err(unreadable) if path.exists() => facts.unreadable.push(unreadable.on(pci)),
            // The device is no GPU, or was removed after it was listed.
            Ok(false) | Err(_) => {}
        }
    }
    facts
}

fn is_gpu(device: &Path) -> Result<bool, Unreadable> {
    let vendor = sysfs::value(&device.join("vendor"))?;
    if vendor != NVIDIA_VENDOR_ID || sysfs::is_virtual_function(device) {
        return Ok(false);
    }
    let class = sysfs::value(&device.join("class"))?;
    Ok(GPU_CLASSES.iter().any(|prefix| class.starts_with(prefix)))
}
