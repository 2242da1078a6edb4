//! The name of every health check, and the groups of checks that other code treats alike.
//!
//! The names are public: they appear in JSON, metrics, the config and `docs/reference/checks.md`.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator};

/// What the name of a site's own check starts with.
pub const CUSTOM_PREFIX: &str = "custom.";
/// What the name of a failed self-test starts with.
const SELF_TEST_PREFIX: &str = "selftest.";

/// The check that produced a finding. In JSON it is its name, such as `"gpu.ecc"`.
#[derive(
    Debug, Clone, PartialEq, Eq, Hash, Display, EnumIter, EnumString, Serialize, Deserialize,
)]
#[serde(from = "String", into = "String")]
pub enum Check {
    #[strum(to_string = "agent.memory")]
    AgentMemory,
    #[strum(to_string = "agent.starting")]
    AgentStarting,
    #[strum(to_string = "agent.stopped")]
    AgentStopped,
    #[strum(to_string = "fault.repeated")]
    FaultRepeated,
    #[strum(to_string = "gpu.count")]
    GpuCount,
    #[strum(to_string = "gpu.driver")]
    GpuDriver,
    #[strum(to_string = "gpu.driver_version")]
    GpuDriverVersion,
    #[strum(to_string = "gpu.ecc")]
    GpuEcc,
    #[strum(to_string = "gpu.ecc_mode")]
    GpuEccMode,
    #[strum(to_string = "gpu.ecc_rate")]
    GpuEccRate,
    #[strum(to_string = "gpu.fabric")]
    GpuFabric,
    #[strum(to_string = "gpu.fabric_manager")]
    GpuFabricManager,
    #[strum(to_string = "gpu.fault")]
    GpuFault,
    #[strum(to_string = "gpu.holders")]
    GpuHolders,
    #[strum(to_string = "gpu.hung")]
    GpuHung,
    #[strum(to_string = "gpu.imex")]
    GpuImex,
    #[strum(to_string = "gpu.kernel")]
    GpuKernel,
    #[strum(to_string = "gpu.lost")]
    GpuLost,
    #[strum(to_string = "gpu.mig")]
    GpuMig,
    #[strum(to_string = "gpu.missing")]
    GpuMissing,
    #[strum(to_string = "gpu.none")]
    GpuNone,
    #[strum(to_string = "gpu.nvlink")]
    GpuNvlink,
    #[strum(to_string = "gpu.nvlink_errors")]
    GpuNvlinkErrors,
    #[strum(to_string = "gpu.nvswitch")]
    GpuNvswitch,
    #[strum(to_string = "gpu.passthrough")]
    GpuPassthrough,
    #[strum(to_string = "gpu.paused")]
    GpuPaused,
    #[strum(to_string = "gpu.pci")]
    GpuPci,
    #[strum(to_string = "gpu.pcie_replays")]
    GpuPcieReplays,
    #[strum(to_string = "gpu.pcie_width")]
    GpuPcieWidth,
    #[strum(to_string = "gpu.peermem")]
    GpuPeermem,
    #[strum(to_string = "gpu.persistence")]
    GpuPersistence,
    #[strum(to_string = "gpu.recovery_action")]
    GpuRecoveryAction,
    #[strum(to_string = "gpu.repair_pending")]
    GpuRepairPending,
    #[strum(to_string = "gpu.reset_required")]
    GpuResetRequired,
    #[strum(to_string = "gpu.retired_pages")]
    GpuRetiredPages,
    #[strum(to_string = "gpu.row_remap")]
    GpuRowRemap,
    #[strum(to_string = "gpu.slow")]
    GpuSlow,
    #[strum(to_string = "gpu.slowdown")]
    GpuSlowdown,
    #[strum(to_string = "gpu.sram")]
    GpuSram,
    #[strum(to_string = "gpu.sxid")]
    GpuSxid,
    #[strum(to_string = "gpu.temperature")]
    GpuTemperature,
    #[strum(to_string = "gpu.unmanaged")]
    GpuUnmanaged,
    #[strum(to_string = "gpu.unreadable")]
    GpuUnreadable,
    #[strum(to_string = "gpu.vbios")]
    GpuVbios,
    #[strum(to_string = "gpu.xgmi")]
    GpuXgmi,
    #[strum(to_string = "gpu.xid")]
    GpuXid,
    #[strum(to_string = "host.clock")]
    HostClock,
    #[strum(to_string = "host.disk")]
    HostDisk,
    #[strum(to_string = "host.filesystem")]
    HostFilesystem,
    #[strum(to_string = "host.firmware")]
    HostFirmware,
    #[strum(to_string = "host.io")]
    HostIo,
    #[strum(to_string = "host.lockup")]
    HostLockup,
    #[strum(to_string = "host.machine_check")]
    HostMachineCheck,
    #[strum(to_string = "host.memory")]
    HostMemory,
    #[strum(to_string = "host.memory_size")]
    HostMemorySize,
    #[strum(to_string = "host.nvme")]
    HostNvme,
    #[strum(to_string = "host.raid")]
    HostRaid,
    #[strum(to_string = "host.unreadable")]
    HostUnreadable,
    #[strum(to_string = "kernel_log.gap")]
    KernelLogGap,
    #[strum(to_string = "kernel_log.unreadable")]
    KernelLogUnreadable,
    #[strum(to_string = "nic.bond")]
    NicBond,
    #[strum(to_string = "nic.errors")]
    NicErrors,
    #[strum(to_string = "nic.flapping")]
    NicFlapping,
    #[strum(to_string = "nic.kernel")]
    NicKernel,
    #[strum(to_string = "nic.pcie_width")]
    NicPcieWidth,
    #[strum(to_string = "nic.state")]
    NicState,
    #[strum(to_string = "nic.unreadable")]
    NicUnreadable,
    #[strum(to_string = "package.drift")]
    PackageDrift,
    #[strum(to_string = "pcie.acs")]
    PcieAcs,
    #[strum(to_string = "pcie.errors")]
    PcieErrors,
    #[strum(to_string = "pcie.link")]
    PcieLink,
    #[strum(to_string = "rdma.count")]
    RdmaCount,
    #[strum(to_string = "rdma.errors")]
    RdmaErrors,
    #[strum(to_string = "rdma.flapping")]
    RdmaFlapping,
    #[strum(to_string = "rdma.rate")]
    RdmaRate,
    #[strum(to_string = "rdma.saturated")]
    RdmaSaturated,
    #[strum(to_string = "rdma.state")]
    RdmaState,
    #[strum(to_string = "rdma.unreadable")]
    RdmaUnreadable,
    /// A site's own check, by the name that the config gives it.
    #[strum(to_string = "custom.{0}")]
    Custom(String),
    /// A part of the self-test, by its name.
    #[strum(to_string = "selftest.{0}")]
    SelfTest(String),
    /// A name that only a newer agent knows. It is written back as it was read.
    #[strum(default)]
    Unrecognized(String),
}

/// The kind of hardware that a check looks at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Component {
    Gpu,
    NvSwitch,
    /// An RDMA port, a network interface, or the adapter behind either.
    Network,
}

impl Check {
    /// The built-in checks that `health.ignore` and `health.severity` apply to. The rest are
    /// reported by the daemon or by maintenance, after those settings have been applied.
    pub fn configurable() -> impl Iterator<Item = Self> {
        Self::built_in().filter(|check| {
            !matches!(check, Self::AgentStarting | Self::AgentStopped | Self::PackageDrift)
        })
    }

    pub(crate) fn built_in() -> impl Iterator<Item = Self> {
        Self::iter().filter(|check| {
            !matches!(check, Self::Custom(_) | Self::SelfTest(_) | Self::Unrecognized(_))
        })
    }

    /// `None` for a check that is not about one kind of hardware.
    pub fn component(&self) -> Option<Component> {
        match self {
            Self::GpuCount
            | Self::GpuDriver
            | Self::GpuDriverVersion
            | Self::GpuEcc
            | Self::GpuEccMode
            | Self::GpuEccRate
            | Self::GpuFabric
            | Self::GpuFabricManager
            | Self::GpuFault
            | Self::GpuHolders
            | Self::GpuHung
            | Self::GpuImex
            | Self::GpuKernel
            | Self::GpuLost
            | Self::GpuMig
            | Self::GpuMissing
            | Self::GpuNone
            | Self::GpuNvlink
            | Self::GpuNvlinkErrors
            | Self::GpuPassthrough
            | Self::GpuPaused
            | Self::GpuPci
            | Self::GpuPcieReplays
            | Self::GpuPcieWidth
            | Self::GpuPeermem
            | Self::GpuPersistence
            | Self::GpuRecoveryAction
            | Self::GpuRepairPending
            | Self::GpuResetRequired
            | Self::GpuRetiredPages
            | Self::GpuRowRemap
            | Self::GpuSlow
            | Self::GpuSlowdown
            | Self::GpuSram
            | Self::GpuTemperature
            | Self::GpuUnmanaged
            | Self::GpuUnreadable
            | Self::GpuVbios
            | Self::GpuXgmi
            | Self::GpuXid => Some(Component::Gpu),
            Self::GpuNvswitch | Self::GpuSxid => Some(Component::NvSwitch),
            Self::NicBond
            | Self::NicErrors
            | Self::NicFlapping
            | Self::NicKernel
            | Self::NicPcieWidth
            | Self::NicState
            | Self::NicUnreadable
            | Self::RdmaCount
            | Self::RdmaErrors
            | Self::RdmaFlapping
            | Self::RdmaRate
            | Self::RdmaSaturated
            | Self::RdmaState
            | Self::RdmaUnreadable => Some(Component::Network),
            Self::AgentMemory
            | Self::AgentStarting
            | Self::AgentStopped
            | Self::FaultRepeated
            | Self::HostClock
            | Self::HostDisk
            | Self::HostFilesystem
            | Self::HostFirmware
            | Self::HostIo
            | Self::HostLockup
            | Self::HostMachineCheck
            | Self::HostMemory
            | Self::HostMemorySize
            | Self::HostNvme
            | Self::HostRaid
            | Self::HostUnreadable
            | Self::KernelLogGap
            | Self::KernelLogUnreadable
            | Self::PackageDrift
            | Self::PcieAcs
            | Self::PcieErrors
            | Self::PcieLink
            | Self::Custom(_)
            | Self::SelfTest(_)
            | Self::Unrecognized(_) => None,
        }
    }

    /// A dead GPU or adapter also fails these checks, so their findings do not block its repair.
    pub fn is_symptom_of_dead_device(&self) -> bool {
        matches!(
            self,
            Self::GpuCount
                | Self::GpuMissing
                | Self::GpuFabric
                | Self::GpuFabricManager
                | Self::GpuNvswitch
                | Self::RdmaCount
                | Self::RdmaState
                | Self::NicState
        )
    }

    /// Links and fabrics take minutes to come up, so these checks can fail on a healthy node that
    /// has just booted.
    pub fn needs_settled_links(&self) -> bool {
        matches!(
            self,
            Self::GpuFabric
                | Self::GpuFabricManager
                | Self::GpuNvlink
                | Self::GpuXgmi
                | Self::NicErrors
                | Self::NicFlapping
                | Self::NicState
                | Self::RdmaCount
                | Self::RdmaErrors
                | Self::RdmaFlapping
                | Self::RdmaRate
                | Self::RdmaState
        )
    }
}

impl From<String> for Check {
    fn from(name: String) -> Self {
        if let Some(custom) = name.strip_prefix(CUSTOM_PREFIX) {
            Self::Custom(custom.to_owned())
        } else if let Some(test) = name.strip_prefix(SELF_TEST_PREFIX) {
            Self::SelfTest(test.to_owned())
        } else {
            name.parse().unwrap_or(Self::Unrecognized(name))
        }
    }
}

impl From<Check> for String {
    fn from(check: Check) -> Self {
        check.to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_manual_lists_every_check() {
        let manual = include_str!("../../../../../docs/reference/checks.md");
        for check in Check::built_in() {
            assert!(manual.contains(&format!("`{check}`")), "{check}");
        }
    }

    #[test]
    fn every_name_survives_json_even_one_from_a_newer_agent() {
        let others = [
            (Check::Custom("scratch".into()), "custom.scratch".to_owned()),
            (Check::SelfTest("nccl".into()), "selftest.nccl".to_owned()),
            (Check::Unrecognized("dpu.state".into()), "dpu.state".to_owned()),
        ];
        let built_in = Check::built_in().map(|check| (check.clone(), check.to_string()));
        for (check, name) in built_in.chain(others) {
            assert_eq!(json!(check), json!(name));
            assert_eq!(serde_json::from_value::<Check>(json!(name)).unwrap(), check);
        }
    }
}
