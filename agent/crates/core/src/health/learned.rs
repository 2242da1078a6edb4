//! What the node remembers of its hardware from one daemon, and one boot, to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::kernel_log::Tally;
use super::nic::Kind;
use super::pci::PciAddress;
use crate::model::time::BootId;

pub const VERSION: u32 = 1;

/// Hardware that has been seen working, and so is expected.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Learned {
    pub gpus: BTreeMap<PciAddress, LearnedGpu>,
    pub links: BTreeMap<String, LearnedLink>,
    /// Uncorrectable ECC errors of this boot that the driver may since have forgotten.
    pub ecc_errors: BTreeMap<PciAddress, u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LearnedGpu {
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub nvlinks: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnedLink {
    pub kind: Kind,
    pub name: String,
    pub label: String,
    pub device: String,
    pub seen_this_boot: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    pub version: u32,
    pub boot: Option<BootId>,
    pub learned: Learned,
    /// The kernel's own ring may have wrapped by the time the next daemon starts.
    pub kernel_log: Tally,
}

impl Memory {
    pub fn new(boot: Option<BootId>, learned: Learned, kernel_log: Tally) -> Self {
        Self { version: VERSION, boot, learned, kernel_log }
    }
}
