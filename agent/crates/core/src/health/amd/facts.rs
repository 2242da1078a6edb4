//! What the probes read about the AMD GPUs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::health::gpu::facts::Gpu;
use crate::health::pci::PciAddress;

/// The name under which trends record a GPU's corrected errors.
pub(crate) const CORRECTED_ERRORS: &str = "corrected_errors";
const MEMORY_BLOCK: &str = "umc";
/// From the MI300 on, every GPU of a board has as many XGMI links. Earlier boards are wired unevenly.
const FIRST_EVENLY_WIRED_MODEL: u32 = 0x74a0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AmdFacts {
    /// Only the GPUs that the amdgpu driver is bound to.
    pub gpus: BTreeMap<PciAddress, AmdGpu>,
    /// The driver is being loaded or unloaded, so no GPU was read.
    pub is_driver_changing: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AmdGpu {
    /// Why the GPU could not be read, as during a reset.
    pub unreadable: Option<String>,
    pub unique_id: Option<String>,
    pub serial: Option<String>,
    /// The PCI device id.
    pub model: Option<u32>,
    pub name: Option<String>,
    pub vbios: Option<String>,
    pub memory_bytes: Option<u64>,
    /// The counts since the driver loaded, by the block of the GPU that had the errors.
    pub errors: BTreeMap<String, ErrorCounts>,
    pub bad_pages: BadPages,
    pub xgmi_links_up: Option<u64>,
    pub temperatures: Vec<Temperature>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorCounts {
    pub uncorrectable: u64,
    pub corrected: u64,
    /// Data that is poisoned, and has not been used yet.
    pub deferred: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BadPages {
    pub reserved: u64,
    pub pending: u64,
    pub unreservable: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Temperature {
    pub sensor: String,
    pub celsius: u64,
    pub limit: Option<u64>,
}

impl AmdFacts {
    /// The GPUs as `agent status` lists them.
    pub(crate) fn identified(&self) -> impl Iterator<Item = Gpu> {
        self.gpus.iter().map(|(&pci, gpu)| Gpu {
            pci,
            uuid: gpu.unique_id.clone(),
            name: gpu.name.clone(),
            vbios: gpu.vbios.clone(),
            processes: None,
            persistence_mode: None,
            resets_with_peers: false,
        })
    }

    /// The most XGMI links that are up on any GPU that is wired as `gpu` is.
    pub(crate) fn most_links_of_peers(&self, gpu: &AmdGpu) -> Option<u64> {
        if gpu.model? < FIRST_EVENLY_WIRED_MODEL {
            return None;
        }
        let peers = self.gpus.values().filter(|peer| peer.model == gpu.model);
        peers.filter_map(|peer| peer.xgmi_links_up).max()
    }

    pub(crate) fn remove_ids(&mut self) {
        for gpu in self.gpus.values_mut() {
            (gpu.unique_id, gpu.serial) = (None, None);
        }
    }
}

impl AmdGpu {
    /// Which other blocks are counted differs from driver to driver.
    pub(crate) fn counts_memory_errors(&self) -> bool {
        self.errors.contains_key(MEMORY_BLOCK)
    }

    /// `None` if the GPU counts no errors.
    pub(crate) fn corrected_errors(&self) -> Option<u64> {
        self.errors.values().map(|counts| counts.corrected).reduce(u64::saturating_add)
    }
}
