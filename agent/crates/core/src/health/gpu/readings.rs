//! What is read of each GPU, and how. Each reading fails or is unsupported on its own.

use serde::{Deserialize, Serialize};

use super::fault::Reading;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Readings {
    pub recovery_action: Reading<u64>,
    /// Since the driver loaded. The lifetime count says nothing about today.
    pub uncorrectable_ecc_errors: Reading<u64>,
    pub ecc_mode: Reading<Mode>,
    pub row_remap_pending: Reading<bool>,
    pub row_remap_failed: Reading<bool>,
    pub retirement_pending: Reading<bool>,
    pub retired_pages: Reading<u64>,
    pub sram_threshold_exceeded: Reading<bool>,
    pub repair_pending: Reading<bool>,
    /// NVML's bits for why the clocks are held down.
    pub clock_reasons: Reading<u64>,
    pub temperature: Reading<u64>,
    pub temperature_limit: Reading<u64>,
    pub memory_temperature: Reading<u64>,
    pub memory_temperature_limit: Reading<u64>,
    pub pcie_lanes: Reading<u64>,
    pub max_pcie_lanes: Reading<u64>,
    pub pcie_replays: Reading<u64>,
    /// Links to the CPU that take the place of PCIe.
    pub c2c_links: Reading<u64>,
    pub nvlinks_up: Reading<u64>,
    pub nvlink_errors: Reading<u64>,
    pub fabric: Reading<Fabric>,
    pub mig_mode: Reading<Mode>,
    pub persistence_mode: Reading<bool>,
    pub vbios: Option<String>,
    pub processes: Option<u32>,
}

impl Readings {
    pub fn uses_pcie(&self) -> bool {
        !matches!(self.c2c_links.get(), Ok(1..))
    }

    /// MIG may switch the NVLinks off.
    pub fn has_mig(&self) -> bool {
        self.mig_mode.get().is_ok_and(|mode| mode.current)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Mode {
    pub current: bool,
    pub pending: bool,
}

/// NVML's own numbers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fabric {
    pub state: u8,
    pub status: u32,
    pub health_mask: u32,
    pub health_summary: u8,
}
