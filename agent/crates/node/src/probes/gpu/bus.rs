use std::path::Path;

use nodekeeper_core::health::gpu::bus::{BusGpu, Facts};
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::health::unreadable::Unreadable;

use crate::probes::sysfs;

const NVIDIA: &str = "0x10de";
/// VGA and 3D controllers. The vendor alone would also count audio functions and switches.
const GPU_CLASSES: [&str; 2] = ["0x0300", "0x0302"];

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
