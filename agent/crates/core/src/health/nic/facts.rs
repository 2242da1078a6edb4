//! What the probes read about all of the node's links.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::link::{Link, Role, StateFile};
use super::rate::Rate;
use crate::health::pci::PciAddress;
use crate::health::unreadable::Unreadable;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LinkFacts {
    pub rdma: LinkClass,
    pub net: LinkClass,
    /// The devices of learned links that answer on the PCI bus, and are bound to a driver.
    pub bound: BTreeSet<String>,
    /// The devices of learned links that are no longer on the PCI bus.
    pub detached: BTreeSet<String>,
    /// The RDMA cards whose device sysfs shows to be in another network namespace.
    pub lent: BTreeSet<String>,
    /// Sysfs shows that no RDMA device is lent but those in `lent`.
    pub is_lent_complete: bool,
}

/// The links of one sysfs class: `infiniband` or `net`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkClass {
    pub links: Vec<Link>,
    pub unreadable: Vec<Unreadable>,
}

/// An RDMA port as `agent status` lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub device: String,
    pub port: u32,
    pub up: bool,
    pub rate_gbps: Option<Rate>,
}

/// An interface as `agent status` lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub up: bool,
}

pub struct StateFiles {
    pub ports: Vec<StateFile>,
    pub interfaces: Vec<StateFile>,
}

impl LinkFacts {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Link> {
        self.rdma.links.iter().chain(&self.net.links)
    }

    /// The links that are not virtual, one for each key. Of links that share a key, the first one
    /// that is up is chosen.
    pub(crate) fn physical(&self) -> impl Iterator<Item = &Link> {
        let mut by_key = BTreeMap::<_, &Link>::new();
        for link in self.all().filter(|link| link.role != Role::Virtual) {
            let chosen = by_key.entry(link.key()).or_insert(link);
            if link.up && !chosen.up {
                *chosen = link;
            }
        }
        by_key.into_values()
    }

    pub(crate) fn ports(&self) -> Vec<Port> {
        let port = |link: &Link| Port {
            device: link.name.clone(),
            port: link.port,
            up: link.up,
            rate_gbps: link.rate_gbps,
        };
        self.rdma.links.iter().map(port).collect()
    }

    pub(crate) fn nics(&self) -> Vec<Nic> {
        self.net.links.iter().map(|link| Nic { name: link.name.clone(), up: link.up }).collect()
    }

    /// Whether the host manages NVSwitches through a network adapter, as on an HGX B200.
    pub fn manages_nvswitches(&self) -> bool {
        self.rdma.links.iter().any(|port| port.role == Role::SwitchManagement)
    }

    /// The PCI devices of the links that jobs depend on.
    pub fn data_cards(&self) -> impl Iterator<Item = PciAddress> {
        self.all().filter(|link| link.role.carries_data()).filter_map(|link| link.pci)
    }

    pub(crate) fn remove_ids(&mut self) {
        for link in self.rdma.links.iter_mut().chain(&mut self.net.links) {
            (link.id, link.serial) = (None, None);
        }
    }

    pub fn state_files(&self) -> StateFiles {
        let of =
            |class: &LinkClass| class.links.iter().map(|link| link.state_file.clone()).collect();
        StateFiles { ports: of(&self.rdma), interfaces: of(&self.net) }
    }
}
