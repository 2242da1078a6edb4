//! The hardware that a node has, reduced to what can be compared, and what could not be read.

use std::collections::{BTreeMap, BTreeSet};

use crate::health::facts::Facts;
use crate::health::gpu::facts::GpuFacts;
use crate::health::gpu::fault::NvmlFault;
use crate::health::nic::facts::LinkFacts;
use crate::health::nic::link::{Link, LinkKey, LinkKind, Role};
use crate::health::nic::rate::Rate;
use crate::health::pci::PciAddress;
use crate::health::unreadable::Unreadable;

#[derive(Debug, Default)]
pub struct Seen {
    /// Includes the GPUs that NVML counts but cannot name. `None` if the PCI bus is unreadable.
    pub gpu_count: Option<usize>,
    pub gpus: BTreeMap<PciAddress, SeenGpu>,
    /// A GPU that is not in `gpus` may still be there: the bus is unreadable, or NVML has not run.
    pub may_have_other_gpus: bool,
    pub driver_version: Option<String>,
    /// Every link that is real hardware.
    pub links: BTreeMap<LinkKey, SeenLink>,
    /// Every interface by name, virtual ones included.
    pub interfaces: BTreeMap<String, SeenLink>,
    /// The ports that count towards `expect.rdmaPorts`.
    pub rdma_ports: Vec<SeenPort>,
    pub unreadable_rdma: Vec<Unreadable>,
    pub unreadable_net: Vec<Unreadable>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SeenGpu {
    /// NVML lists the GPU. Otherwise only the PCI bus shows it.
    pub in_nvml: bool,
    /// `None` if the number is unknown or means nothing, as under MIG.
    pub nvlinks: Option<u64>,
    /// `None` if the number is unknown, or the GPU does not use PCIe.
    pub pcie_lanes: Option<u64>,
    pub unsupported: Unsupported,
}

/// The readings that would mean something for a GPU, and that its driver says it does not support.
/// No finding tells of that, since many GPUs never had them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Unsupported {
    pub nvlinks: bool,
    pub pcie_lanes: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SeenLink {
    pub key: LinkKey,
    pub label: String,
    pub up: bool,
    /// The kernel's words for the state.
    pub state: String,
    pub rate: Option<Rate>,
}

#[derive(Debug)]
pub struct SeenPort {
    pub link: SeenLink,
    pub role: Role,
    /// Older EFA drivers show one fixed rate, whatever the port can do.
    pub is_rate_meaningless: bool,
}

impl Seen {
    /// `ignored` lists devices by what findings call them. Their ports are not counted.
    pub fn from_facts(facts: &Facts, ignored: &BTreeSet<String>) -> Self {
        let (gpu, links) = (&facts.gpu, &facts.links);
        let is_bus_readable = gpu.bus.unreadable.is_empty();
        let by_name = |link: &Link| (link.name.clone(), SeenLink::from(link));
        Self {
            gpu_count: is_bus_readable.then(|| gpu.count()),
            gpus: gpus(gpu),
            may_have_other_gpus: !is_bus_readable || gpu.nvml.is_none(),
            driver_version: gpu.driver_version(),
            links: links.physical().map(|link| (link.key(), link.into())).collect(),
            interfaces: links.net.links.iter().map(by_name).collect(),
            rdma_ports: counted_ports(links, ignored),
            unreadable_rdma: links.rdma.unreadable.clone(),
            unreadable_net: links.net.unreadable.clone(),
        }
    }

    pub fn unreadable(&self, kind: LinkKind) -> &[Unreadable] {
        match kind {
            LinkKind::Rdma => &self.unreadable_rdma,
            LinkKind::Net => &self.unreadable_net,
        }
    }
}

impl From<&Link> for SeenLink {
    fn from(link: &Link) -> Self {
        Self {
            key: link.key(),
            label: link.label(),
            up: link.up,
            state: link.state.clone(),
            rate: link.rate_gbps,
        }
    }
}

fn gpus(facts: &GpuFacts) -> BTreeMap<PciAddress, SeenGpu> {
    let mut gpus = BTreeMap::new();
    for gpu in &facts.bus.gpus {
        gpus.insert(gpu.pci, SeenGpu::default());
    }
    for (pci, readings) in facts.readings() {
        let nvlinks = (!readings.has_mig()).then(|| readings.nvlinks_up.get());
        let pcie_lanes = readings.uses_pcie().then(|| readings.pcie_lanes.get());
        let is_unsupported = |reading| reading == Some(Err(&NvmlFault::Unsupported));
        let gpu = SeenGpu {
            in_nvml: true,
            nvlinks: nvlinks.and_then(Result::ok),
            pcie_lanes: pcie_lanes.and_then(Result::ok),
            unsupported: Unsupported {
                nvlinks: is_unsupported(nvlinks),
                pcie_lanes: is_unsupported(pcie_lanes),
            },
        };
        gpus.insert(pci, gpu);
    }
    gpus
}

fn counted_ports(facts: &LinkFacts, ignored: &BTreeSet<String>) -> Vec<SeenPort> {
    let ports = || facts.rdma.links.iter().filter(|port| !ignored.contains(&port.device()));
    // A management port must not stand in for a dead data port, but a small node may have no other.
    let has_data_ports = ports().any(|port| port.role.carries_data());
    let counts = |port: &&Link| {
        if has_data_ports { port.role.carries_data() } else { port.role == Role::Management }
    };
    let seen = |port: &Link| SeenPort {
        link: port.into(),
        role: port.role,
        is_rate_meaningless: port.driver.as_deref() == Some("efa"),
    };
    ports().filter(counts).map(seen).collect()
}
