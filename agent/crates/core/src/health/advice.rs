//! What an operator should do about a finding.

use crate::model::check::{Check, Component};
use crate::model::finding::{Action, Finding};

/// `None` if there is nothing to do, or if the finding's own message says what.
pub fn advice(finding: &Finding) -> Option<String> {
    let advice = match finding.action {
        Action::None if finding.check == Check::AgentStopped => {
            "start it (`systemctl start nodekeeper`), or probe once with `agent check`"
        }
        Action::None => return None,
        Action::RestartApp => "restart the job that was using it",
        Action::ResetGpu => return Some(how_to_reset(finding)),
        Action::Reboot => "drain and reboot the node",
        Action::Inspect => what_to_inspect(&finding.check),
    };
    Some(advice.to_owned())
}

fn how_to_reset(finding: &Finding) -> String {
    let device = finding.device.as_deref().unwrap_or("DEVICE");
    let reset = format!("drain the node, then `agent reset-gpu {device}`");
    // An Xid stays in the kernel log after a reset, and the agent may have stored an ECC error.
    if matches!(finding.check, Check::GpuXid | Check::GpuEcc) {
        format!("{reset} and `agent accept {device}`")
    } else {
        reset
    }
}

fn what_to_inspect(check: &Check) -> &'static str {
    match check {
        Check::GpuDriver => "install or load the GPU's driver",
        Check::GpuEccRate => "have the GPU's memory tested if this lasts",
        Check::GpuFabric => "check the fabric manager and the NVSwitches",
        Check::GpuFabricManager => {
            "start nvidia-fabricmanager, in the driver's own version, and read its log"
        }
        Check::GpuImex => "check nvidia-imex on each node of the domain, with `nvidia-imex-ctl -N`",
        Check::GpuNvswitch => "read the fabric manager's log, and have the GPU baseboard inspected",
        Check::GpuPeermem => "load nvidia-peermem, unless jobs use DMA-BUF for GPUDirect RDMA",
        Check::GpuSlowdown | Check::GpuTemperature => "check the cooling and the power",
        Check::GpuXgmi => {
            "check the links with `amd-smi xgmi`, and have the GPU baseboard inspected"
        }
        Check::HostClock => "check the time service, such as chrony, and its servers",
        Check::HostDisk => "free some space",
        Check::HostFilesystem => "check the disk, then unmount the filesystem and repair it",
        Check::HostFirmware => "read the BMC's event log, and have the part that it names replaced",
        Check::HostIo => "check the disk, and its cable or controller",
        Check::HostLockup => "read the kernel log for the task or driver that was stuck",
        Check::HostMachineCheck => "read the BMC's event log, and have the CPU and memory tested",
        Check::HostMemory => "find the DIMM in the BMC's event log, and have it replaced",
        Check::HostMemorySize => {
            "look for a disabled DIMM in the BMC's event log; if this was intended, run `agent accept`"
        }
        Check::HostNvme => "read the drive's health with `nvme smart-log`, and have it inspected",
        Check::HostRaid => "find the failed member in /proc/mdstat, and replace it",
        Check::PcieAcs => "on bare metal, switch ACS off on the PCIe switches for GPUDirect",
        Check::PcieErrors | Check::PcieLink => "reseat the card, and inspect its riser and slot",
        Check::RdmaState | Check::NicState => {
            "inspect the cable and the switch port; if this was intended, run `agent accept`"
        }
        Check::SelfTest(_) => {
            "have it inspected, then run `agent selftest`; if this was intended, run `agent accept`"
        }
        _ if check.component() == Some(Component::Network) => {
            "inspect the card, the cable and the switch port"
        }
        _ => "have the node inspected",
    }
}
