//! Which findings are one fault that shows in two places, and which keep a fault from showing.

use super::fault::Fault;
use crate::model::check::Check;
use crate::model::finding::{FaultKey, Finding, Severity};

/// Whether `symptom` is how `cause` shows elsewhere, such as in NVML. Devices are not compared.
pub(super) fn explains(cause: FaultKey, symptom: FaultKey) -> bool {
    let symptoms: &[Check] = match (cause.check, cause.code) {
        (Check::GpuXid, Some(48 | 95 | 140)) => &[Check::GpuEcc],
        (Check::GpuXid, Some(64)) => &[Check::GpuRowRemap, Check::GpuRetiredPages],
        (Check::GpuXid, Some(74 | 155)) => &[Check::GpuNvlink],
        (Check::GpuXid, Some(79)) => &[Check::GpuKernel, Check::GpuLost, Check::GpuMissing],
        (Check::GpuXid, Some(92)) => &[Check::GpuEccRate],
        (Check::GpuXid, Some(119 | 120)) => &[Check::GpuHung],
        (Check::GpuXid, Some(154)) => &[Check::GpuRecoveryAction, Check::GpuResetRequired],
        (Check::GpuKernel, _) => &[Check::GpuLost, Check::GpuMissing],
        (Check::GpuLost, _) => &[Check::GpuMissing],
        _ => &[],
    };
    symptoms.contains(symptom.check)
}

/// Whether both are the same check and code. Devices are not compared, since a part can move.
pub(super) fn is_same_kind(one: FaultKey, other: FaultKey) -> bool {
    (one.check, one.code) == (other.check, other.code)
}

pub(super) fn are_one_fault(one: FaultKey, other: FaultKey) -> bool {
    is_same_kind(one, other) || explains(one, other) || explains(other, one)
}

/// Whether `finding` says that the check for `fault` could not look, so that its silence is no
/// sign of a recovery.
pub(super) fn hides(finding: &Finding, fault: &Fault) -> bool {
    if finding.device.is_some() && finding.device != fault.device {
        return false;
    }
    let component = fault.check.component();
    let is_of_same_component = component.is_some() && finding.check.component() == component;
    match finding.check {
        // The fault has only changed its severity, or is unknown for now.
        _ if finding.key() == fault.key() && finding.severity != Severity::Info => true,
        Check::KernelLogUnreadable => fault.kernel_log.is_some(),
        Check::HostUnreadable => {
            component.is_none()
                && !matches!(
                    fault.check,
                    Check::FaultRepeated | Check::Custom(_) | Check::SelfTest(_)
                )
        }
        Check::GpuDriver
        | Check::GpuFault
        | Check::GpuHung
        | Check::GpuLost
        | Check::GpuMissing
        | Check::GpuResetRequired => is_of_same_component,
        _ => is_of_same_component && finding.severity == Severity::Unknown,
    }
}
