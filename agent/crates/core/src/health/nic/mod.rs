//! RDMA ports and network interfaces.
//!
//! To add a counter, add a row in `counters.rs`. For another check, give [`Link`] a field, fill it
//! in `read.rs`, and add a rule in `rules.rs`.

pub mod counters;
pub mod rate;
pub mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use self::rate::Rate;
use serde::{Deserialize, Serialize};

use super::gauge::Gauge;
use super::learned::{Learned, LearnedLink};
use super::pci::PciAddress;
use super::unreadable::Unreadable;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub rdma: Links,
    pub net: Links,
    /// The devices of learned links that are on the bus with a driver.
    pub bound: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Links {
    pub links: Vec<Link>,
    pub unreadable: Vec<Unreadable>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Link {
    pub kind: Kind,
    /// The RDMA device or the interface.
    pub name: String,
    pub port: u32,
    pub pci: Option<PciAddress>,
    pub driver: Option<String>,
    pub role: Role,
    pub up: bool,
    /// The kernel's words for the state.
    pub state: String,
    pub rate_gbps: Option<Rate>,
    /// The PCIe lanes in use, and the most that the card and its slot share.
    pub lanes: Option<(u8, u8)>,
    /// A bond's.
    pub members: Vec<String>,
    pub counters: BTreeMap<String, u64>,
    /// The file that gave the state, and what was in it.
    #[serde(skip)]
    pub source: (PathBuf, String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Rdma,
    #[default]
    Net,
}

/// Only a `Data` link is expected to stay up just because it has been up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Data,
    /// Its bond answers for it.
    BondMember,
    /// It carries the default route.
    Management,
    /// It looks like a port, but leads to an NVSwitch, or is an Ethernet card's iWARP side.
    Auxiliary,
    /// A virtual function or its representor, a software interface, or one on USB. These come and go.
    Virtual,
}

impl Link {
    /// What findings call the device.
    pub fn device(&self) -> String {
        self.pci.map_or_else(|| self.name.clone(), String::from)
    }

    /// Identifies the link across boots, whatever it is called. Stored files hold it.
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

/// Each link's state file, and what was last in it.
pub struct States(pub Vec<(PathBuf, String)>);

impl Facts {
    pub fn all(&self) -> impl Iterator<Item = &Link> {
        self.rdma.links.iter().chain(&self.net.links)
    }

    /// One link for each key. Where two share one, it is the first that is up.
    pub fn distinct(&self) -> impl Iterator<Item = &Link> {
        let mut by_key = BTreeMap::<_, &Link>::new();
        for link in self.all().filter(|link| link.role != Role::Virtual) {
            let known = by_key.entry(link.key()).or_insert(link);
            if link.up && !known.up {
                *known = link;
            }
        }
        by_key.into_values()
    }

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
        self.distinct().filter(|link| link.up)
    }

    pub fn states(&self) -> States {
        States(self.all().map(|link| link.source.clone()).collect())
    }

    /// A link may come up before its route or its bond does, so one can also be unlearned.
    pub fn teach(&self, learned: &mut Learned) {
        for link in self.working() {
            if link.role == Role::Data {
                let known = LearnedLink {
                    kind: link.kind,
                    name: link.name.clone(),
                    label: link.label(),
                    device: link.device(),
                    seen_this_boot: true,
                };
                learned.links.insert(link.key(), known);
            } else {
                learned.links.remove(&link.key());
            }
        }
    }

    pub fn gauges(&self) -> impl Iterator<Item = Gauge> {
        self.all().filter(|link| link.role != Role::Virtual).flat_map(|link| {
            let gauge = |name, help, value, counter: Option<&String>| {
                let labels = [("device", link.name.clone()), ("port", link.port.to_string())];
                let counter =
                    counter.map(|it| ("counter", it.rsplit('/').next().unwrap_or(it).to_owned()));
                Gauge { name, help, labels: labels.into_iter().chain(counter).collect(), value }
            };
            let mut gauges = vec![gauge("link_up", "1 while the link is up", link.up.into(), None)];
            let rate = link.rate_gbps.map(Rate::bytes_per_second);
            gauges.extend(
                rate.map(|it| gauge("link_rate_bytes_per_second", "The link's rate", it, None)),
            );
            let errors = link.counters.iter().map(|(name, it)| {
                gauge("link_errors", "An error counter as the device shows it", *it, Some(name))
            });
            gauges.extend(errors);
            gauges
        })
    }
}
