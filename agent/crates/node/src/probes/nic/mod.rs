//! Reads links from sysfs. A device that cannot be read is noted, and the rest are still read.

#[cfg(test)]
mod fuzz;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::learned::Learned;
use nodekeeper_core::health::nic::counters::{self, Counter};
use nodekeeper_core::health::nic::rate::Rate;
use nodekeeper_core::health::nic::{Facts, Kind, Link, Links, Role, States};
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::health::unreadable::Unreadable;

use super::sysfs;
use crate::host::Host;

const PORT_ACTIVE: u8 = 4;
const IWARP_DRIVERS: [&str; 4] = ["irdma", "i40iw", "ice", "i40e"];

/// Software interfaces are left out, but for bonds and those that are `named`.
pub fn read(host: &Host, named: &[String], before: &Facts, learned: &Learned) -> Facts {
    let mut net = read_class(&host.sysfs, "class/net", |name, path| {
        let wanted = named.iter().any(|it| it == name)
            || !is_software(name, path)
            || path.join("bonding").is_dir();
        // `bonding_masters` is a plain file among the interfaces.
        (wanted && path.is_dir()).then(|| interface(name, path)).into_iter().collect()
    });
    let mut rdma = read_class(&host.sysfs, "class/infiniband", |name, path| {
        match sysfs::list(&path.join("ports")) {
            Ok(ports) => ports.iter().map(|port| rdma_port(name, path, port, before)).collect(),
            Err(unreadable) => vec![Err(unreadable)],
        }
    });

    let management = management_interfaces(host);
    let members: BTreeSet<_> = net.links.iter().flat_map(|link| link.members.clone()).collect();
    for link in net.links.iter_mut().filter(|link| link.role == Role::Data) {
        if management.contains(&link.name) {
            link.role = Role::Management;
        } else if members.contains(&link.name) {
            link.role = Role::BondMember;
        }
    }
    for port in rdma.links.iter_mut().filter(|it| it.role == Role::Data && it.pci.is_some()) {
        let twins = net.links.iter().filter(|it| it.pci == port.pci).map(|it| it.role);
        port.role = twins
            .into_iter()
            .find(|it| matches!(it, Role::Management | Role::BondMember))
            .unwrap_or(Role::Data);
    }
    // Reading a counter is a firmware command, and on a restricted function it logs an error.
    for link in rdma.links.iter_mut().chain(&mut net.links) {
        if link.up && matches!(link.role, Role::Data | Role::BondMember) {
            read_counters(link, &host.sysfs);
        }
    }
    let is_bound =
        |device: &&String| host.sysfs.join(format!("bus/pci/devices/{device}/driver")).is_symlink();
    Facts {
        rdma,
        net,
        bound: learned.links.values().map(|it| &it.device).filter(is_bound).cloned().collect(),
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

/// What every link has from the device behind it.
fn on_device(kind: Kind, name: &str, path: &Path) -> Link {
    let device = path.join("device");
    let width = |file: &str| {
        sysfs::value(&device.join(file)).ok()?.parse().ok().filter(|it: &u8| (1..=32).contains(it))
    };
    let most = [width("max_link_width"), width("../max_link_width")].into_iter().flatten().min();
    Link {
        kind,
        name: name.to_owned(),
        pci: pci_address(path),
        driver: sysfs::link_name(&device.join("driver")),
        role: if sysfs::is_virtual_function(&device) { Role::Virtual } else { Role::Data },
        lanes: width("current_link_width").zip(most),
        ..Link::default()
    }
}

fn rdma_port(
    name: &str,
    device: &Path,
    (number, path): &(String, PathBuf),
    before: &Facts,
) -> Result<Link, Unreadable> {
    let state_file = path.join("state");
    let state = sysfs::value(&state_file)?;
    let (code, word) = numbered(&state)
        .ok_or_else(|| Unreadable::new(&state_file, format!("`{state}` is not a port state")))?;
    let physical = sysfs::value(&path.join("phys_state")).unwrap_or_default();
    let up = code == PORT_ACTIVE;
    let rate = || {
        sysfs::value(&path.join("rate"))
            .ok()?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()?
            .try_into()
            .ok()
    };
    let mut link = Link {
        port: number.parse().map_err(|cause| Unreadable::new(path, cause))?,
        up,
        state: numbered(&physical).map_or(word.into(), |(_, phys)| format!("{word}, {phys}")),
        // A port that is down still shows a rate, which means nothing.
        rate_gbps: up.then(rate).flatten(),
        source: (state_file, state.clone()),
        ..on_device(Kind::Rdma, name, device)
    };
    // Product data is slow to read, and does not change.
    let known = before
        .rdma
        .links
        .iter()
        .find(|it| it.key() == link.key())
        .map(|it| it.role == Role::Auxiliary);
    let manages_switch = || {
        fs::read(device.join("device/vpd")).is_ok_and(|it| it.windows(6).any(|it| it == b"SW_MNG"))
    };
    if link.role == Role::Data
        && known.unwrap_or_else(|| {
            link.driver.as_deref().is_some_and(|it| IWARP_DRIVERS.contains(&it)) || manages_switch()
        })
    {
        link.role = Role::Auxiliary;
    }
    Ok(link)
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
    let members = value("bonding/slaves").ok();
    let mut link = Link {
        port: value("dev_port").ok().and_then(|port| port.parse().ok()).unwrap_or(0),
        up,
        rate_gbps: up.then(|| Rate::from_mbps(&value("speed").ok()?)).flatten(),
        members: members.iter().flat_map(|it| it.split_whitespace()).map(String::from).collect(),
        source: (path.join("operstate"), state.clone()),
        state,
        ..on_device(Kind::Net, name, path)
    };
    // An `IPoIB` child shares its parent's device, and points at the parent.
    let is_stacked = value("iflink").ok() != value("ifindex").ok();
    let is_representor = value("phys_port_name").is_ok_and(|it| it.contains("pf"));
    // A management controller's interface is on USB, and goes away whenever that restarts.
    let is_card = fs::canonicalize(path.join("device"))
        .is_ok_and(|it| !it.iter().any(|part| part.as_encoded_bytes().starts_with(b"usb")));
    if members.is_none() && (!is_card || is_stacked || is_representor) {
        link.role = Role::Virtual;
    }
    Ok(link)
}

/// One that is missing, fails or says `N/A (no PMA)` has no value. It is not zero.
fn read_counters(link: &mut Link, sysfs: &Path) {
    let own = link.source.0.parent().map(Path::to_owned);
    let table = if link.kind == Kind::Rdma { counters::OF_PORTS } else { counters::OF_INTERFACES };
    let device = link.pci.map(|pci| sysfs.join(format!("bus/pci/devices/{pci}")));
    for (folder, table) in [(own, table), (device, counters::OF_PCI_DEVICES)] {
        // In a PCIe error file, the total comes last.
        let read = |Counter { file, .. }: &Counter| {
            let text = sysfs::value(&folder.as_ref()?.join(file)).ok()?;
            Some(((*file).to_owned(), text.split_whitespace().next_back()?.parse::<u64>().ok()?))
        };
        link.counters.extend(table.iter().filter_map(read));
    }
}

/// The interfaces under the host's default route, down through bridges, VLANs and bonds.
fn management_interfaces(host: &Host) -> BTreeSet<String> {
    let table = |file| {
        ["1/net", "net"]
            .iter()
            .find_map(|it| fs::read_to_string(host.procfs.join(it).join(file)).ok())
    };
    // On some clouds every data NIC has a default route too, at a worse metric.
    let best = |file| {
        table(file)?.lines().filter_map(default_route).min().map(|(_, name)| name.to_owned())
    };
    let (mut found, mut next) =
        (BTreeSet::new(), Vec::from_iter(best("route").or_else(|| best("ipv6_route"))));
    while let Some(name) = next.pop() {
        let folder = host.sysfs.join("class/net").join(&name);
        if found.insert(name) {
            let entries = sysfs::list(&folder).unwrap_or_default();
            next.extend(
                entries
                    .iter()
                    .filter_map(|(entry, _)| entry.strip_prefix("lower_"))
                    .map(String::from),
            );
        }
    }
    found
}

/// The metric and the interface, if this line of either routing table is a default route.
fn default_route(line: &str) -> Option<(u32, &str)> {
    match *line.split_whitespace().collect::<Vec<_>>() {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => {
            Some((metric.parse().ok()?, name))
        }
        [_, "00", _, _, _, metric, _, _, _, name] if name != "lo" => {
            Some((u32::from_str_radix(metric, 16).ok()?, name))
        }
        _ => None,
    }
}

fn is_software(name: &str, path: &Path) -> bool {
    let under_virtual = |target: PathBuf| target.iter().any(|part| part == "virtual");
    name == "lo" || fs::read_link(path).is_ok_and(under_virtual)
}

/// The device's own address, or for virtio its parent's.
fn pci_address(path: &Path) -> Option<PciAddress> {
    let device = fs::canonicalize(path.join("device")).ok()?;
    device.iter().rev().take(2).find_map(|part| part.to_str()?.parse().ok())
}

pub fn have_changed(states: &States) -> bool {
    states.0.iter().any(|(file, before)| sysfs::value(file).as_ref() != Ok(before))
}
