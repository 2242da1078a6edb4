//! RDMA ports and network interfaces.
//!
//! To add a check: give [`Link`] a field, fill it in `read.rs`, and add a rule in `rules.rs`.

mod rate;
pub(super) mod read;
mod rules;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pci::PciAddress;
use super::sysfs::Unreadable;
pub use rate::Rate;
pub(super) use rules::findings;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Facts {
    pub rdma: Links,
    pub net: Links,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Links {
    pub links: Vec<Link>,
    pub unreadable: Vec<Unreadable>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Link {
    kind: Kind,
    /// The RDMA device or the interface.
    name: String,
    port: u32,
    pci: Option<PciAddress>,
    /// A virtual function or a software interface. These come and go with jobs.
    is_virtual: bool,
    pub up: bool,
    /// The kernel's words for the state.
    state: String,
    pub rate_gbps: Option<Rate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Rdma,
    Net,
}

impl Link {
    /// What findings call the device.
    fn device(&self) -> String {
        self.pci.map_or_else(|| self.name.clone(), String::from)
    }

    /// Identifies the link across boots, whatever it is called. Journals store it.
    pub fn key(&self) -> String {
        let kind = if self.kind == Kind::Rdma { "rdma" } else { "net" };
        format!("{kind}/{}/{}", self.device(), self.port)
    }

    pub fn label(&self) -> String {
        match self.kind {
            Kind::Rdma => format!("{} port {}", self.name, self.port),
            Kind::Net => self.name.clone(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub device: String,
    pub port: u32,
    pub up: bool,
    pub rate_gbps: Option<Rate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub up: bool,
}

impl Facts {
    pub fn ports(&self) -> Vec<Port> {
        let port = |link: &Link| Port {
            device: link.name.clone(),
            port: link.port,
            up: link.up,
            rate_gbps: link.rate_gbps,
        };
        self.rdma.links.iter().map(port).collect()
    }

    pub fn nics(&self) -> Vec<Nic> {
        self.net.links.iter().map(|link| Nic { name: link.name.clone(), up: link.up }).collect()
    }

    /// The links that are real hardware and up.
    pub fn working(&self) -> impl Iterator<Item = &Link> {
        self.rdma.links.iter().chain(&self.net.links).filter(|link| link.up && !link.is_virtual)
    }
}

/// Links that have worked since the daemon started, and so should go on working.
#[derive(Debug, Default)]
pub(super) struct SeenUp(BTreeMap<String, Link>);

impl SeenUp {
    pub fn learn(&mut self, facts: &Facts) {
        self.0.extend(facts.working().map(|link| (link.key(), link.clone())));
    }
}
