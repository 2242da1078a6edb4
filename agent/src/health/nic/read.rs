//! Reads links from sysfs. A device that cannot be read is noted, and the rest are still read.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Facts, Kind, Link, Links, Rate};
use crate::health::pci::PciAddress;
use crate::health::sysfs::{self, Unreadable};

const PORT_ACTIVE: u8 = 4;

/// Software interfaces are left out, unless they are among `expected_nics`.
pub fn read(sysfs: &Path, expected_nics: &[String]) -> Facts {
    Facts {
        rdma: read_class(sysfs, "class/infiniband", |name, path| {
            match sysfs::list(&path.join("ports")) {
                Ok(ports) => ports.iter().map(|port| rdma_port(name, path, port)).collect(),
                Err(unreadable) => vec![Err(unreadable)],
            }
        }),
        net: read_class(sysfs, "class/net", |name, path| {
            let wanted = expected_nics.iter().any(|nic| nic == name) || !is_software(name, path);
            // `bonding_masters` is a plain file among the interfaces.
            (wanted && path.is_dir()).then(|| interface(name, path)).into_iter().collect()
        }),
    }
}

fn read_class(
    sysfs: &Path,
    class: &str,
    read_device: impl Fn(&str, &Path) -> Vec<Result<Link, Unreadable>>,
) -> Links {
    let mut found = Links::default();
    let devices = sysfs::devices(sysfs, class).unwrap_or_else(|unreadable| {
        found.unreadable.push(unreadable);
        Vec::new()
    });
    for (name, path) in devices {
        for result in read_device(&name, &path) {
            match result {
                Ok(link) => found.links.push(link),
                // Removed since the listing.
                Err(_) if !path.exists() => {}
                Err(unreadable) => {
                    let device = pci_address(&path).map_or_else(|| name.clone(), String::from);
                    found.unreadable.push(unreadable.on(&device));
                }
            }
        }
    }
    found
}

fn rdma_port(
    name: &str,
    device: &Path,
    (number, path): &(String, PathBuf),
) -> Result<Link, Unreadable> {
    let state_file = path.join("state");
    let state = sysfs::value(&state_file)?;
    let (code, word) = numbered(&state)
        .ok_or_else(|| Unreadable::new(&state_file, format!("`{state}` is not a port state")))?;
    let physical = sysfs::value(&path.join("phys_state")).unwrap_or_default();
    let up = code == PORT_ACTIVE;
    let rate = || {
        let text = sysfs::value(&path.join("rate")).ok()?;
        text.split_whitespace().next()?.parse::<f64>().ok()?.try_into().ok()
    };
    Ok(Link {
        kind: Kind::Rdma,
        name: name.to_owned(),
        port: number.parse().map_err(|cause| Unreadable::new(path, cause))?,
        pci: pci_address(device),
        is_virtual: sysfs::is_virtual_function(&device.join("device")),
        up,
        state: numbered(&physical).map_or(word.into(), |(_, phys)| format!("{word}, {phys}")),
        // A port that is down still shows a rate, which means nothing.
        rate_gbps: up.then(rate).flatten(),
    })
}

/// Splits `4: ACTIVE`.
fn numbered(text: &str) -> Option<(u8, &str)> {
    let (number, word) = text.split_once(':')?;
    Some((number.parse().ok()?, word.trim()))
}

fn interface(name: &str, path: &Path) -> Result<Link, Unreadable> {
    let value = |file| sysfs::value(&path.join(file));
    let state = value("operstate")?;
    // Some drivers never say `up`.
    let up = state == "up" || (state == "unknown" && value("carrier").is_ok_and(|it| it == "1"));
    let device = path.join("device");
    Ok(Link {
        kind: Kind::Net,
        name: name.to_owned(),
        port: value("dev_port").ok().and_then(|port| port.parse().ok()).unwrap_or(0),
        pci: pci_address(path),
        is_virtual: !device.exists() || sysfs::is_virtual_function(&device) || is_stacked(path),
        up,
        state,
        rate_gbps: up.then(|| Rate::from_mbps(&value("speed").ok()?)).flatten(),
    })
}

fn is_software(name: &str, path: &Path) -> bool {
    let under_virtual = |target: PathBuf| target.iter().any(|part| part == "virtual");
    name == "lo" || fs::read_link(path).is_ok_and(under_virtual)
}

/// An `IPoIB` child shares its parent's device, and points at the parent.
fn is_stacked(path: &Path) -> bool {
    sysfs::value(&path.join("iflink")).ok() != sysfs::value(&path.join("ifindex")).ok()
}

/// The device's own address, or for virtio its parent's.
fn pci_address(path: &Path) -> Option<PciAddress> {
    let device = fs::canonicalize(path.join("device")).ok()?;
    device.iter().rev().take(2).find_map(|part| part.to_str()?.parse().ok())
}
