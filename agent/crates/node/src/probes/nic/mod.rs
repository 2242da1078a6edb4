//! Reads all links from sysfs, and works out what each is used for. A device that cannot be read is
//! recorded as such, and the rest are still read.

#[cfg(test)]
mod fuzz;
mod link;
mod netlink;
pub mod watch;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::learned::Learned;
use nodekeeper_core::health::nic::facts::{LinkClass, LinkFacts};
use nodekeeper_core::health::nic::link::{Link, LinkLayer, Role};
use nodekeeper_core::health::unreadable::Unreadable;

use super::{pcie, sysfs};
use crate::host::Host;

/// Software interfaces are left out, except for bonds and those that are `named` in the config.
/// `previous` is the last result, which saves reading what cannot change.
pub fn read(host: &Host, named: &[String], previous: &LinkFacts, learned: &Learned) -> LinkFacts {
    let mut net = read_class(&host.sysfs, "class/net", |name, path| {
        let is_wanted = named.iter().any(|wanted| wanted == name)
            || !is_software(name, path)
            || path.join("bonding").is_dir();
        // `bonding_masters` is a plain file among the interfaces.
        if is_wanted && path.is_dir() { vec![link::interface(name, path)] } else { Vec::new() }
    });
    let mut rdma = read_class(&host.sysfs, "class/infiniband", |name, path| {
        link::rdma_ports(name, path, previous)
    });

    assign_interface_roles(&mut net.links, &management_interfaces(host));
    assign_port_roles(&mut rdma.links, &net.links);
    follow_switched_off_interfaces(&mut rdma.links, &net.links);
    // Reading a counter is a firmware command, and on a restricted function it logs an error.
    for link in rdma.links.iter_mut().chain(&mut net.links) {
        if link.up && link.role.carries_data() {
            link::read_counters(link, &host.sysfs);
        }
    }

    let mut facts = LinkFacts { rdma, net, ..LinkFacts::default() };
    explain_absences(&mut facts, &host.sysfs, learned);
    facts
}

/// Gathers the evidence of why a link may have vanished.
fn explain_absences(facts: &mut LinkFacts, sysfs: &Path, learned: &Learned) {
    let is_shown = |device: &str| {
        let mut links = facts.rdma.links.iter().chain(&facts.net.links);
        links.any(|link| link.device() == device)
    };
    for device in learned.links.values().map(|link| &link.device) {
        let folder = sysfs::pci_device(sysfs, device);
        if !folder.exists() && !is_shown(device) {
            facts.detached.insert(device.clone());
        } else if folder.join("driver").is_symlink()
            && (is_shown(device) || !pcie::is_dead(&folder))
        {
            facts.bound.insert(device.clone());
        }
    }
    let shares_devices = sysfs::value(&sysfs.join("module/ib_core/parameters/netns_mode"));
    if shares_devices.as_deref() == Ok("N") {
        facts.lent = lent_rdma_cards(sysfs);
    }
    // With its driver loaded and the RDMA core not, a card has no RDMA device in any namespace.
    facts.is_lent_complete = shares_devices.is_ok() || sysfs.join("module/mlx5_core").exists();
}

/// A card keeps its `infiniband` folder while its device is in another namespace, but it looks empty.
fn lent_rdma_cards(sysfs: &Path) -> BTreeSet<String> {
    let is_lent = |(_, card): &(String, PathBuf)| {
        sysfs::list(&card.join("infiniband")).is_ok_and(|devices| devices.is_empty())
            && !sysfs::is_virtual_function(card)
    };
    let cards = sysfs::devices(sysfs, "bus/pci/devices").unwrap_or_default();
    cards.into_iter().filter(is_lent).map(|(address, _)| address).collect()
}

/// `read_device` gets each device's name and folder, and returns its links.
fn read_class(
    sysfs: &Path,
    class: &str,
    read_device: impl Fn(&str, &Path) -> Vec<Result<Link, Unreadable>>,
) -> LinkClass {
    let devices = match sysfs::devices(sysfs, class) {
        Ok(devices) => devices,
        Err(unreadable) => return LinkClass { links: Vec::new(), unreadable: vec![unreadable] },
    };
    let mut found = LinkClass::default();
    for (name, path) in devices {
        for result in read_device(&name, &path) {
            match result {
                Ok(link) => found.links.push(link),
                // The device was removed after it was listed.
                Err(_) if !path.exists() => {}
                Err(unreadable) => {
                    let device =
                        link::pci_address(&path).map_or_else(|| name.clone(), String::from);
                    found.unreadable.push(unreadable.on(device));
                }
            }
        }
    }
    found
}

fn assign_interface_roles(interfaces: &mut [Link], management: &BTreeSet<String>) {
    let members: BTreeSet<_> = interfaces.iter().flat_map(|link| link.members.clone()).collect();
    for link in interfaces.iter_mut().filter(|link| link.role == Role::Data) {
        if management.contains(&link.name) {
            link.role = Role::Management;
        } else if members.contains(&link.name) {
            link.role = Role::BondMember;
        }
    }
}

/// A port takes the role of a management interface or a bond member on the same PCI device.
fn assign_port_roles(ports: &mut [Link], interfaces: &[Link]) {
    for port in ports.iter_mut().filter(|port| port.role == Role::Data && port.pci.is_some()) {
        let deciding = interfaces.iter().find(|interface| {
            interface.pci == port.pci
                && matches!(interface.role, Role::Management | Role::BondMember)
        });
        if let Some(interface) = deciding {
            port.role = interface.role;
        }
    }
}

/// A RoCE port has the state of its interface. An InfiniBand port does not depend on IPoIB.
fn follow_switched_off_interfaces(ports: &mut [Link], interfaces: &[Link]) {
    for port in ports.iter_mut().filter(|port| !port.up && port.layer == Some(LinkLayer::Ethernet))
    {
        let mut own =
            interfaces.iter().filter(|link| link.pci.is_some() && link.pci == port.pci).peekable();
        port.is_switched_off = own.peek().is_some() && own.all(|link| link.is_switched_off);
    }
}

/// The interfaces under the host's default route, down through bridges, VLANs and bonds.
fn management_interfaces(host: &Host) -> BTreeSet<String> {
    let table = |file| {
        ["1/net", "net"]
            .iter()
            .find_map(|folder| fs::read_to_string(host.procfs.join(folder).join(file)).ok())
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
    let is_under_virtual = |target: PathBuf| target.iter().any(|part| part == "virtual");
    name == "lo" || fs::read_link(path).is_ok_and(is_under_virtual)
}
