//! Reads one RDMA port or one interface from its folder in sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::nic::counters;
use nodekeeper_core::health::nic::facts::LinkFacts;
use nodekeeper_core::health::nic::link::{Link, LinkKind, LinkLayer, Role, StateFile};
use nodekeeper_core::health::nic::rate::Rate;
use nodekeeper_core::health::nic::vpd;
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::health::unreadable::Unreadable;

use crate::probes::{pcie, sysfs};

const PORT_ACTIVE: u8 = 4;
const IFF_UP: u32 = 0x1;
const IWARP_DRIVERS: [&str; 4] = ["irdma", "i40iw", "ice", "i40e"];
/// Found in the vital product data of an adapter that manages NVSwitches.
const SWITCH_MANAGEMENT_MARK: &[u8] = b"SW_MNG";

/// Each port of the RDMA device `name`, whose folder is `device`.
pub fn rdma_ports(
    name: &str,
    device: &Path,
    previous: &LinkFacts,
) -> Vec<Result<Link, Unreadable>> {
    let ports = match sysfs::list(&device.join("ports")) {
        Ok(ports) => ports,
        Err(unreadable) => return vec![Err(unreadable)],
    };
    let value = |file| sysfs::value(&device.join(file)).ok();
    let mut of_device = Link {
        id: value("node_guid").filter(|guid| is_set(guid)),
        model: value("board_id").or_else(|| value("hca_type")),
        firmware: value("fw_ver").filter(|version| !version.is_empty()),
        ..from_device(LinkKind::Rdma, name, device)
    };
    if of_device.role == Role::Data {
        (of_device.role, of_device.serial) = role_and_serial(&of_device, device, previous);
    }
    ports.iter().map(|(number, folder)| rdma_port(of_device.clone(), number, folder)).collect()
}

/// A GUID or a MAC address of all zeros has not been assigned.
pub fn is_set(address: &str) -> bool {
    address.contains(|digit| !matches!(digit, '0' | ':'))
}

/// Adds what the port's own `folder` holds to what is known from its device.
fn rdma_port(of_device: Link, number: &str, folder: &Path) -> Result<Link, Unreadable> {
    let path = folder.join("state");
    let contents = sysfs::value(&path)?;
    let Some((code, logical)) = split_state(&contents) else {
        return Err(Unreadable::new(&path, format!("`{contents}` is not a port state")));
    };
    let physical = sysfs::value(&folder.join("phys_state")).unwrap_or_default();
    let state = match split_state(&physical) {
        Some((_, physical)) => format!("{logical}, {physical}"),
        None => logical.to_owned(),
    };
    let up = code == PORT_ACTIVE;
    Ok(Link {
        port: number.parse().map_err(|cause| Unreadable::new(folder, cause))?,
        layer: match sysfs::value(&folder.join("link_layer")).as_deref() {
            Ok("InfiniBand") => Some(LinkLayer::InfiniBand),
            Ok("Ethernet") => Some(LinkLayer::Ethernet),
            _ => None,
        },
        up,
        state,
        // A port that is down still shows a rate, which means nothing.
        rate_gbps: if up { port_rate(folder) } else { None },
        state_file: StateFile { path, contents },
        ..of_device
    })
}

/// Splits `4: ACTIVE`.
fn split_state(text: &str) -> Option<(u8, &str)> {
    let (number, word) = text.split_once(':')?;
    Some((number.parse().ok()?, word.trim()))
}

/// Parses `400 Gb/sec (4X NDR)`.
fn port_rate(folder: &Path) -> Option<Rate> {
    let text = sysfs::value(&folder.join("rate")).ok()?;
    let gbps: f64 = text.split_whitespace().next()?.parse().ok()?;
    gbps.try_into().ok()
}

fn role_and_serial(rdma: &Link, device: &Path, previous: &LinkFacts) -> (Role, Option<String>) {
    if is_management_plane(&rdma.name, device) {
        return (Role::Virtual, None);
    }
    if rdma.driver.as_deref().is_some_and(|driver| IWARP_DRIVERS.contains(&driver)) {
        return (Role::Auxiliary, None);
    }
    let (manages_switches, serial) = read_product_data(rdma, device, previous);
    (if manages_switches { Role::SwitchManagement } else { Role::Data }, serial)
}

/// A ConnectX-8 has a second device, whose ports are the planes of its one real port. Jobs cannot open
/// it, so the card's verbs device is for the other. Its name is only a custom.
fn is_management_plane(name: &str, device: &Path) -> bool {
    let verbs = sysfs::list(&device.join("device/infiniband_verbs")).unwrap_or_default();
    let owners: Vec<_> =
        verbs.iter().filter_map(|(_, folder)| sysfs::value(&folder.join("ibdev")).ok()).collect();
    if owners.is_empty() { name.contains("smi") } else { !owners.iter().any(|owner| owner == name) }
}

/// Whether the card manages NVSwitches, and its serial number.
fn read_product_data(rdma: &Link, device: &Path, previous: &LinkFacts) -> (bool, Option<String>) {
    // Vital product data is slow to read and does not change, so an earlier answer is reused.
    let is_same =
        |known: &&Link| (&known.name, known.pci, &known.id) == (&rdma.name, rdma.pci, &rdma.id);
    if let Some(known) = previous.rdma.links.iter().find(is_same) {
        return (known.role == Role::SwitchManagement, known.serial.clone());
    }
    let data = fs::read(device.join("device/vpd")).unwrap_or_default();
    let mut windows = data.windows(SWITCH_MANAGEMENT_MARK.len());
    (windows.any(|bytes| bytes == SWITCH_MANAGEMENT_MARK), vpd::serial_number(&data))
}

pub fn interface(name: &str, folder: &Path) -> Result<Link, Unreadable> {
    let value = |file| sysfs::value(&folder.join(file)).ok();
    let path = folder.join("operstate");
    let state = sysfs::value(&path).map_err(|unreadable| unreadable.of_interface(name))?;
    // Some drivers never report `up`, and only show a carrier.
    let up = state == "up" || (state == "unknown" && value("carrier").as_deref() == Some("1"));
    let speed = if up { value("speed") } else { None };
    let mut link = Link {
        port: value("dev_port").and_then(|port| port.parse().ok()).unwrap_or(0),
        id: value("address").filter(|address| is_set(address)),
        up,
        is_switched_off: !up
            && sysfs::hex(&folder.join("flags")).is_ok_and(|flags| flags & IFF_UP == 0),
        rate_gbps: speed.and_then(|mbps| Rate::from_mbps(&mbps)),
        state_file: StateFile { path, contents: state.clone() },
        state,
        ..from_device(LinkKind::Net, name, folder)
    };
    if let Some(members) = value("bonding/slaves") {
        link.members = members.split_whitespace().map(String::from).collect();
    } else if !is_port_of_a_card(folder) {
        link.role = Role::Virtual;
    }
    Ok(link)
}

fn is_port_of_a_card(interface: &Path) -> bool {
    let value = |file| sysfs::value(&interface.join(file)).ok();
    let Some(device) = device_path(interface) else { return false };
    // A BMC's interface is on USB, and goes away whenever the BMC restarts.
    let is_on_usb = device.iter().any(|part| part.as_encoded_bytes().starts_with(b"usb"));
    // An IPoIB child shares its parent's device, and its `iflink` points at the parent.
    let is_child = value("iflink") != value("ifindex");
    let is_representor = value("phys_port_name").is_some_and(|port| port.contains("pf"));
    !(is_on_usb || is_child || is_representor)
}

/// The fields that a link gets from the PCI device behind it.
fn from_device(kind: LinkKind, name: &str, folder: &Path) -> Link {
    let device = folder.join("device");
    let width = |file: &str| pcie::lanes(&device.join(file));
    let of_card_and_slot = [width("max_link_width"), width("../max_link_width")];
    let max_width = of_card_and_slot.into_iter().flatten().min();
    Link {
        kind,
        name: name.to_owned(),
        pci: pci_address(folder),
        driver: sysfs::link_name(&device.join("driver")),
        role: if sysfs::is_virtual_function(&device) { Role::Virtual } else { Role::Data },
        lanes: width("current_link_width").zip(max_width),
        ..Link::default()
    }
}

/// The address of the device behind `folder`. For virtio, that is the address of its parent.
pub fn pci_address(folder: &Path) -> Option<PciAddress> {
    device_path(folder)?.iter().rev().take(2).find_map(|part| part.to_str()?.parse().ok())
}

/// The path of the device behind `folder`, or only the name of a PCI device. Resolving a path takes a
/// system call for each folder in it, and no caller needs to know what is above a PCI device.
fn device_path(folder: &Path) -> Option<PathBuf> {
    let link = folder.join("device");
    match sysfs::link_name(&link) {
        Some(name) if name.parse::<PciAddress>().is_ok() && link.exists() => Some(name.into()),
        _ => fs::canonicalize(link).ok(),
    }
}

pub fn read_counters(link: &mut Link, sysfs: &Path) {
    let table = match link.kind {
        LinkKind::Rdma => counters::OF_PORTS,
        LinkKind::Net => counters::OF_INTERFACES,
    };
    if let Some(folder) = link.state_file.path.parent() {
        link.counters.extend(sysfs::counters(folder, table));
    }
    if let Some(pci) = link.pci {
        link.counters
            .extend(sysfs::counters(&sysfs::pci_device(sysfs, pci), counters::OF_PCI_DEVICES));
    }
}
