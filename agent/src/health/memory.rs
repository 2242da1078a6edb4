//! What the node remembers of its hardware from one daemon, and one boot, to the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::kernel_log::Tally;
use super::nic::Kind;
use super::pci::PciAddress;
use crate::host::BootId;
use crate::host::files::{self, Readers};

const VERSION: u32 = 1;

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
    version: u32,
    boot: Option<BootId>,
    pub learned: Learned,
    /// The kernel's own ring may have wrapped by the time the next daemon starts.
    pub kernel_log: Tally,
}

fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("hardware.json")
}

impl Memory {
    pub fn new(boot: Option<BootId>, learned: Learned, kernel_log: Tally) -> Self {
        Self { version: VERSION, boot, learned, kernel_log }
    }

    /// What belonged to an earlier boot is left out.
    pub fn load(state_dir: &Path, boot: Option<&BootId>) -> Result<Self, String> {
        let path = path(state_dir);
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("cannot read {} ({cause}); `agent accept` starts it afresh", path.display())
        };
        let Some(bytes) = files::if_present(fs::read(&path)).map_err(|it| unusable(&it))? else {
            return Ok(Self::default());
        };
        let mut memory: Self = serde_json::from_slice(&bytes).map_err(|it| unusable(&it))?;
        if memory.version > VERSION {
            return Err(unusable(&"a newer agent wrote it"));
        }
        if memory.boot.as_ref() != boot {
            (memory.kernel_log, memory.learned.ecc_errors) = Default::default();
            for link in memory.learned.links.values_mut() {
                link.seen_this_boot = false;
            }
        }
        Ok(memory)
    }

    pub fn save(&self, state_dir: &Path) -> io::Result<()> {
        files::replace(&path(state_dir), &serde_json::to_vec_pretty(self)?, Readers::Anyone)
    }
}
