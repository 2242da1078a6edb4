//! The ways in which a node's hardware can fall short of what is expected, and the text for each.

use std::fmt;

use super::absence::Absence;
use super::seen::SeenLink;
use crate::health::nic::link::{LinkKey, LinkKind};
use crate::health::nic::rate::Rate;
use crate::health::pci::PciAddress;
use crate::text::count;

#[derive(Debug)]
pub struct Differences {
    pub gpus: Vec<GpuDifference>,
    pub links: Vec<LinkDifference>,
}

#[derive(Debug, PartialEq)]
pub enum GpuDifference {
    TooFew { seen: usize, expected: usize },
    Missing(PciAddress),
    NotInNvml(PciAddress),
    FewerNvlinks { pci: PciAddress, seen: u64, expected: u64 },
    FewerXgmiLinks { pci: PciAddress, seen: u64, expected: u64 },
    FewerPcieLanes { pci: PciAddress, seen: u64, expected: u64 },
    NvlinksUnreported { pci: PciAddress, expected: u64 },
    PcieLanesUnreported { pci: PciAddress, expected: u64 },
    OtherDriver { seen: String, expected: String },
}

#[derive(Debug, PartialEq)]
pub enum LinkDifference {
    TooFewPorts {
        up: usize,
        expected: usize,
        /// How many more must come up, even if every unreadable port is up.
        lacking: usize,
        down: Vec<SeenLink>,
    },
    /// A port runs below the rate that all ports should have.
    PortTooSlow {
        port: SeenLink,
        seen: Rate,
        expected: Rate,
    },
    PortRateUnreadable(SeenLink),
    Down(SeenLink),
    Missing {
        key: LinkKey,
        label: String,
    },
    /// A link runs below the rate that it had itself.
    Slower {
        link: SeenLink,
        seen: Rate,
        expected: Rate,
    },
    /// A link had a rate, and reports none.
    RateUnreported(SeenLink),
    InterfaceMissing(String),
    /// A link is not up, and nothing is wrong with it.
    Away {
        key: LinkKey,
        label: String,
        absence: Absence,
    },
    /// A port that nothing expects is down, while `peers` that are like it are up.
    DownBesidePeers {
        port: SeenLink,
        peers: usize,
    },
    SlowerThanPeers {
        port: SeenLink,
        seen: Rate,
        usual: Rate,
    },
}

impl LinkDifference {
    pub fn kind(&self) -> LinkKind {
        match self {
            Self::TooFewPorts { .. } => LinkKind::Rdma,
            _ => self.keys().next().map_or(LinkKind::Net, LinkKey::kind),
        }
    }

    /// The links that this is about.
    pub fn keys(&self) -> impl Iterator<Item = &LinkKey> {
        let (one, several): (_, &[SeenLink]) = match self {
            Self::TooFewPorts { down, .. } => (None, down),
            Self::InterfaceMissing(_) => (None, &[]),
            Self::Missing { key, .. } | Self::Away { key, .. } => (Some(key), &[]),
            Self::PortTooSlow { port: link, .. }
            | Self::PortRateUnreadable(link)
            | Self::Down(link)
            | Self::Slower { link, .. }
            | Self::RateUnreported(link)
            | Self::DownBesidePeers { port: link, .. }
            | Self::SlowerThanPeers { port: link, .. } => (Some(&link.key), &[]),
        };
        one.into_iter().chain(several.iter().map(|link| &link.key))
    }
}

impl fmt::Display for GpuDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFew { seen, expected } => {
                write!(f, "found {}, expected {expected}", count(*seen, "GPU"))
            }
            Self::Missing(pci) => write!(f, "GPU {pci} is missing"),
            Self::NotInNvml(pci) => write!(f, "GPU {pci} is missing from NVML"),
            Self::FewerNvlinks { pci, seen, expected } => {
                write!(f, "GPU {pci} has {seen} NVLinks up, and had {expected}")
            }
            Self::FewerXgmiLinks { pci, seen, expected } => {
                write!(f, "GPU {pci} has {seen} XGMI links up, and had {expected}")
            }
            Self::FewerPcieLanes { pci, seen, expected } => {
                write!(f, "GPU {pci} has {seen} PCIe lanes, and had {expected}")
            }
            Self::NvlinksUnreported { pci, expected } => {
                write!(f, "GPU {pci} no longer reports its NVLinks, and had {expected} up")
            }
            Self::PcieLanesUnreported { pci, expected } => {
                write!(f, "GPU {pci} no longer reports its PCIe lanes, and had {expected}")
            }
            Self::OtherDriver { seen, expected } => {
                write!(f, "the driver is {seen}; install {expected}")
            }
        }
    }
}

impl fmt::Display for LinkDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFewPorts { up, expected, down, .. } => {
                write!(f, "{} up, expected {expected}", count(*up, "RDMA port"))?;
                for port in down {
                    write!(f, "; {} is {}", port.label, port.state)?;
                }
                Ok(())
            }
            Self::PortTooSlow { port, seen, expected } => {
                write!(f, "{} runs at {seen}, expected {expected}", port.label)
            }
            Self::PortRateUnreadable(port) => write!(f, "cannot read the rate of {}", port.label),
            Self::Down(link) => write!(f, "{} is down ({})", link.label, link.state),
            // An inventory lists only the links that are up, so it cannot tell down from missing.
            Self::Missing { label, .. } => write!(f, "{label} is down or missing"),
            Self::Slower { link, seen, expected } => {
                write!(f, "{} runs at {seen}, and ran at {expected}", link.label)
            }
            Self::RateUnreported(link) => write!(f, "{} no longer reports its rate", link.label),
            Self::InterfaceMissing(name) => write!(f, "{name} is missing"),
            Self::Away { label, absence, .. } => f.write_str(&match absence {
                Absence::Lent => format!("{label} has left the host's network namespace, as for a pod"),
                Absence::SwitchedOff => format!("{label} is administratively down"),
                Absence::NeverSwitchedOn => format!(
                    "{label} was up before the boot, and nothing has brought it up since; if that was intended, run `agent accept`"
                ),
            }),
            Self::DownBesidePeers { port, peers } => {
                write!(f, "{} is down ({}), and {peers} like ports are up", port.label, port.state)
            }
            Self::SlowerThanPeers { port, seen, usual } => {
                write!(f, "{} runs at {seen}, and like ports at {usual}", port.label)
            }
        }
    }
}
