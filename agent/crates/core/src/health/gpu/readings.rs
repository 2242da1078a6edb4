//! The values that NVML gives for one GPU, and what NVML's numbers mean. Each reading can fail, or
//! be unsupported, by itself.

use serde::{Deserialize, Serialize};

use super::fault::Reading;

// The names under which trends record a GPU's counters.
pub(crate) const PCIE_REPLAYS: &str = "pcie_replays";
pub(crate) const NVLINK_ERRORS: &str = "nvlink_errors";
pub(crate) const CORRECTED_ECC_ERRORS: &str = "corrected_ecc_errors";

/// A value of `Readings::architecture`. Earlier architectures have lower ones.
const AMPERE: u64 = 7;

// Bits of `Readings::clock_reasons`.
pub(super) const SOFTWARE_THERMAL: u64 = 0x20;
pub(super) const HARDWARE_THERMAL: u64 = 0x40;
pub(super) const POWER_BRAKE: u64 = 0x80;
/// Any slowdown by the hardware, whether or not NVML names its cause.
pub(super) const HARDWARE_SLOWDOWN: u64 = 0x8 | HARDWARE_THERMAL | POWER_BRAKE;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Readings {
    pub architecture: Reading<u64>,
    pub recovery_action: Reading<u64>,
    /// The count since the driver loaded. The lifetime count includes errors that were repaired.
    pub uncorrectable_ecc_errors: Reading<u64>,
    /// The count since the driver loaded.
    pub corrected_ecc_errors: Reading<u64>,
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
    /// The degrees that are left before the nearest limit of the GPU or its memory. It is read only
    /// where the driver no longer gives `temperature_limit`.
    pub temperature_margin: Reading<i64>,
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
    /// The version of the infoROM image.
    pub inforom: Option<String>,
    pub processes: Option<u32>,
}

impl Readings {
    /// The counters whose growth is tracked, each with its name in the trends.
    pub(crate) fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let all = [
            (PCIE_REPLAYS, &self.pcie_replays),
            (NVLINK_ERRORS, &self.nvlink_errors),
            (CORRECTED_ECC_ERRORS, &self.corrected_ecc_errors),
        ];
        all.into_iter().filter_map(|(name, reading)| Some((name, reading.get().ok()?)))
    }

    /// Before Ampere, the driver resets a GPU only together with all of its NVLink peers.
    pub(super) fn resets_with_peers(&self) -> bool {
        matches!((self.architecture.get(), self.nvlinks_up.get()), (Ok(..AMPERE), Ok(1..)))
    }

    pub(crate) fn uses_pcie(&self) -> bool {
        !matches!(self.c2c_links.get(), Ok(1..))
    }

    /// Whether MIG is on, which may switch the NVLinks off.
    pub(crate) fn has_mig(&self) -> bool {
        self.mig_mode.get().is_ok_and(|mode| mode.current)
    }

    /// Whether the GPU is connected to NVSwitches, even if it has not joined their fabric.
    pub(crate) fn is_on_fabric(&self) -> bool {
        self.fabric.get().is_ok_and(|fabric| fabric.state != Fabric::NOT_SUPPORTED)
    }

    pub(crate) fn has_hardware_slowdown(&self) -> bool {
        self.clock_reasons.get().is_ok_and(|reasons| reasons & HARDWARE_SLOWDOWN != 0)
    }
}

/// A setting whose change takes effect at the next reset or reboot.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Mode {
    pub current: bool,
    pub pending: bool,
}

/// The GPU's membership of an NVLink fabric, in NVML's own numbers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fabric {
    /// How far the attempt to join has got.
    pub state: u8,
    /// The NVML return code of a completed attempt.
    pub status: u32,
    pub health_mask: u32,
    pub health_summary: u8,
}

impl Fabric {
    // Values of `state`.
    const NOT_SUPPORTED: u8 = 0;
    pub(super) const NOT_STARTED: u8 = 1;
    pub(super) const IN_PROGRESS: u8 = 2;
    pub(super) const COMPLETED: u8 = 3;

    // Values of `health_summary`.
    const UNHEALTHY: u8 = 2;
    const LIMITED_CAPACITY: u8 = 3;

    // Where each field of `health_mask` starts.
    const DEGRADED_BANDWIDTH_SHIFT: u32 = 0;
    const UNHEALTHY_ROUTE_SHIFT: u32 = 4;
    const CONFIGURATION_SHIFT: u32 = 8;

    pub(super) fn is_unhealthy(self) -> bool {
        self.health_summary == Self::UNHEALTHY
    }

    pub(super) fn has_lost_bandwidth(self) -> bool {
        self.health_summary == Self::LIMITED_CAPACITY || self.flag(Self::DEGRADED_BANDWIDTH_SHIFT)
    }

    pub(super) fn has_unhealthy_route(self) -> bool {
        self.flag(Self::UNHEALTHY_ROUTE_SHIFT)
    }

    /// The field has four bits: 0 is not known, 1 is correct, and each higher value is a mistake.
    pub(super) fn is_misconfigured(self) -> bool {
        (self.health_mask >> Self::CONFIGURATION_SHIFT) & 0b1111 > 1
    }

    /// A flag has two bits: 0 is not known, 1 is true and 2 is false.
    fn flag(self, shift: u32) -> bool {
        (self.health_mask >> shift) & 0b11 == 1
    }
}
