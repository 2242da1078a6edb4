//! What the node's requests are decided from.

use crate::health::faults::occurrences::Occurrences;
use crate::health::faults::parts::Parts;
use crate::health::pci::PciAddress;
use crate::health::summary::Health;
use crate::job::wait::WaitReason;
use crate::model::finding::Finding;
use crate::model::period::Period;
use crate::model::time::{BootId, Now};

/// The state of the file or command by which the host says that it needs a reboot.
#[derive(Clone, PartialEq)]
pub enum Sentinel {
    NotReadYet,
    Absent,
    /// With a description, such as `/var/run/reboot-required exists`.
    Present(String),
    Unreadable(String),
}

/// Why the node must not act on a fault or on the sentinel at all.
#[derive(Clone, Copy, strum::Display)]
pub enum Forbidden {
    #[strum(to_string = "`maintenance.enabled` is false")]
    MaintenanceDisabled,
    /// Only the journal keeps a node from doing the same again after each boot.
    #[strum(to_string = "the state folder would not survive a reboot")]
    VolatileState,
}

pub struct Facts<'a> {
    pub now: Now,
    pub boot: &'a BootId,
    /// `None` unless the latest probe read the GPUs.
    pub findings: Option<&'a [Finding]>,
    /// The fatal faults that have come too often.
    pub repeats: &'a [Occurrences],
    /// `None` before the first probe.
    pub parts: Option<&'a Parts>,
    pub is_settling: bool,
    pub can_reset: bool,
    /// The GPUs that a reset must name beside the faulty ones.
    pub reset_together: &'a [PciAddress],
    pub sentinel: &'a Sentinel,
    /// Set while the node still has jobs in Slurm. A repair waits for them before it asks for a
    /// slot, so that it does not hold one idle.
    pub workload: Option<WaitReason>,
    pub forbidden: Option<Forbidden>,
    pub self_test: SelfTestFacts<'a>,
}

#[derive(Default)]
pub struct SelfTestFacts<'a> {
    /// `selfTest.afterRepair`.
    pub after_repair: bool,
    /// `selfTest.every`.
    pub every: Option<Period>,
    /// `None` unless the latest probe read the GPUs.
    pub health: Option<&'a Health>,
}
