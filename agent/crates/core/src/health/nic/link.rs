//! One RDMA port or network interface, and how it is identified across boots.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::rate::Rate;
use crate::health::pci::PciAddress;

/// The drivers of the interfaces that a cloud attaches to a running VM, and detaches again.
const HOT_PLUG_DRIVERS: [&str; 7] =
    ["ena", "hv_netvsc", "iavf", "ixgbevf", "vif", "virtio_net", "vmxnet3"];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Link {
    pub kind: LinkKind,
    /// The name of the RDMA device or of the interface.
    pub name: String,
    pub port: u32,
    pub pci: Option<PciAddress>,
    pub driver: Option<String>,
    /// The card's GUID or the interface's MAC address, which outlasts a change of name and address.
    pub id: Option<String>,
    /// The kind of card, as its maker names the board.
    pub model: Option<String>,
    /// The serial number of an RDMA card, and the version of its firmware.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    /// `None` for an interface, and for a port of another kind, such as EFA's.
    pub layer: Option<LinkLayer>,
    pub role: Role,
    pub up: bool,
    /// The link is down because software has taken its interface down.
    pub is_switched_off: bool,
    /// The kernel's words for the state.
    pub state: String,
    pub rate_gbps: Option<Rate>,
    /// The PCIe lanes in use, and the most that both the card and its slot support.
    pub lanes: Option<(u8, u8)>,
    /// The member interfaces, if the link is a bond.
    pub members: Vec<String>,
    /// Error counters, by their file in `counters.rs`.
    pub counters: BTreeMap<String, u64>,
    #[serde(skip)]
    pub state_file: StateFile,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkKind {
    Rdma,
    #[default]
    Net,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    InfiniBand,
    Ethernet,
}

/// What a link is used for, which decides the checks that apply to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Carries jobs' traffic. Only this role is learned, and so expected to stay up.
    #[default]
    Data,
    /// A member of a bond. The bond is expected to stay up, not each member.
    BondMember,
    /// Carries the default route.
    Management,
    /// Looks like a port, but leads to the NVSwitches, which the host manages through it.
    SwitchManagement,
    /// The iWARP side of an Ethernet card.
    Auxiliary,
    /// A virtual function or its representor, a port's management plane, a software interface, or one
    /// on USB. These come and go.
    Virtual,
}

/// The sysfs file that gave a link's state, so that a change can be seen with a single read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StateFile {
    pub path: PathBuf,
    pub contents: String,
}

/// Identifies a link across boots, whatever the kernel calls it: `KIND/DEVICE/PORT`. That text is
/// stored in `hardware.json`, in baselines and in snapshots.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LinkKey(String);

impl Link {
    /// What findings call the device.
    pub fn device(&self) -> String {
        self.pci.map_or_else(|| self.name.clone(), String::from)
    }

    pub fn key(&self) -> LinkKey {
        let kind = match self.kind {
            LinkKind::Rdma => "rdma",
            LinkKind::Net => "net",
        };
        LinkKey(format!("{kind}/{}/{}", self.device(), self.port))
    }

    pub(crate) fn is_hot_plugged(&self) -> bool {
        self.driver.as_deref().is_some_and(|driver| HOT_PLUG_DRIVERS.contains(&driver))
    }

    /// What tells this link from any other, wherever its card is.
    pub(crate) fn lasting_id(&self) -> Option<String> {
        Some(format!("{}/{}", self.id.as_ref()?, self.port))
    }

    /// What messages call the link.
    pub fn label(&self) -> String {
        match self.kind {
            LinkKind::Rdma => format!("{} port {}", self.name, self.port),
            LinkKind::Net => self.name.clone(),
        }
    }
}

impl Role {
    /// Whether jobs depend on the link, directly or through its bond.
    pub fn carries_data(self) -> bool {
        matches!(self, Self::Data | Self::BondMember)
    }
}

impl LinkKey {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn kind(&self) -> LinkKind {
        if self.0.starts_with("rdma/") { LinkKind::Rdma } else { LinkKind::Net }
    }

    /// What findings call the device.
    pub(crate) fn device(&self) -> &str {
        self.0.split('/').nth(1).unwrap_or_default()
    }
}
