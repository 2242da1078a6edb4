//! Turns what was read of the GPUs into findings. Pure.

use super::{Device, Facts, Fault, NvmlFacts, Readings};
use crate::health::pci::PciAddress;
use crate::health::{Action, Finding};
use crate::text::count;

/// A rule gives the action and message for a fatal fault, or the reason why it could not look.
type Rule = fn(&Readings) -> Result<Option<(Action, String)>, &Fault>;

const RULES: [(&str, Rule); 2] = [("gpu.ecc", uncorrectable_ecc), ("gpu.row_remap", row_remap)];

fn uncorrectable_ecc(gpu: &Readings) -> Result<Option<(Action, String)>, &Fault> {
    let errors = gpu.uncorrectable_ecc_errors.get()?;
    let message = format!("uncorrectable ECC errors since the driver loaded: {errors}");
    Ok((errors > 0).then_some((Action::ResetGpu, message)))
}

fn row_remap(gpu: &Readings) -> Result<Option<(Action, String)>, &Fault> {
    let (failed, pending) = (gpu.row_remap_failed.get(), gpu.row_remap_pending.get());
    match (failed, pending) {
        (Ok(true), _) => {
            Ok(Some((Action::Inspect, "a bad memory row could not be remapped".into())))
        }
        (_, Ok(true)) => Ok(Some((Action::ResetGpu, "a bad memory row awaits remapping".into()))),
        (Ok(false) | Err(Fault::Unsupported), _) => pending.map(|_| None),
        (Err(fault), _) => Err(fault),
    }
}

pub fn findings(facts: &Facts, expected: Option<usize>) -> Vec<Finding> {
    let bus = &facts.bus;
    let mut findings: Vec<_> = bus.unreadable.iter().map(|it| it.finding("gpu.pci")).collect();
    let (guests, ours): (Vec<_>, Vec<_>) = bus.gpus.iter().partition(|it| it.is_passed_through());
    findings.extend(guests.iter().map(|gpu| {
        Finding::info("gpu.passthrough", "passed through to a guest, so not checked").on(gpu.pci)
    }));
    let ours: Vec<_> = ours.iter().map(|gpu| gpu.pci).collect();

    // A sandbox may show GPUs through NVML and hide the bus.
    let present = guests.len() + ours.len().max(facts.devices().count());
    let expected = expected.unwrap_or(0);
    let needs_nvml = present.max(expected) > guests.len();
    if facts.paused && needs_nvml {
        findings.push(Finding::unknown("gpu.paused", "GPUs are not read while maintenance runs"));
    }
    if present < expected && bus.unreadable.is_empty() {
        let message = format!("found {}, expected {expected}", count(present, "GPU"));
        findings.push(Finding::fatal("gpu.count", Action::Inspect, message));
    }
    if let Some(nvml) = &facts.nvml {
        findings.extend(nvml_findings(nvml, &ours, needs_nvml));
    }
    if present == 0 && findings.is_empty() {
        findings.push(Finding::info("gpu.none", "this machine has no NVIDIA GPU"));
    }
    findings
}

fn nvml_findings(nvml: &NvmlFacts, on_bus: &[PciAddress], needed: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(fault) = nvml.fault.as_ref().filter(|fault| needed || **fault == Fault::Hung) {
        findings.push(fault_finding(fault));
    }
    let mut unseen: Vec<_> = on_bus.to_vec();
    unseen.retain(|pci| nvml.devices.iter().all(|device| device.pci != Some(*pci)));
    // NVML counts in bus order, so when the numbers agree its nameless GPUs are the unseen ones.
    let nameless = nvml.devices.iter().filter(|device| device.pci.is_none()).count();
    let can_name = nameless == unseen.len();
    let mut unseen = unseen.into_iter();
    for device in &nvml.devices {
        let pci = device.pci.or_else(|| if can_name { unseen.next() } else { None });
        let name = pci.map_or_else(|| format!("GPU {}", device.index), String::from);
        findings.extend(device_findings(device).into_iter().map(|finding| finding.on(&name)));
    }
    if nvml.fault.is_none() {
        let message = "on the PCI bus, but NVML does not list it";
        findings.extend(
            unseen.map(|pci| Finding::fatal("gpu.missing", Action::Reboot, message).on(pci)),
        );
    }
    findings
}

fn device_findings(device: &Device) -> Vec<Finding> {
    if let Some(fault) = &device.fault {
        return vec![fault_finding(fault)];
    }
    let mut findings = Vec::new();
    for (check, rule) in RULES {
        let finding = match rule(&device.readings) {
            Ok(None) | Err(Fault::Unsupported) => continue,
            Ok(Some((action, message))) => Finding::fatal(check, action, message),
            Err(fault) => fault_finding(fault),
        };
        // A lost GPU fails every call in the same way.
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings
}

fn fault_finding(fault: &Fault) -> Finding {
    let unread = |message: &str| Finding::unknown("gpu.unreadable", message);
    let driver = |action, message: &str| Finding::fatal("gpu.driver", action, message);
    match fault {
        Fault::NoLibrary(cause) => {
            driver(Action::Inspect, &format!("the NVIDIA driver's library is missing ({cause})"))
        }
        Fault::DriverNotLoaded => driver(Action::Inspect, "the NVIDIA driver is not loaded"),
        Fault::VersionMismatch => {
            driver(Action::Reboot, "version mismatch between the driver's library and its module")
        }
        Fault::Lost => Finding::fatal("gpu.lost", Action::Reboot, "the driver has lost this GPU"),
        Fault::ResetRequired => {
            Finding::fatal("gpu.reset_required", Action::ResetGpu, "the driver asks for a reset")
        }
        Fault::Broken(cause) => Finding::fatal("gpu.fault", Action::Inspect, cause),
        Fault::Hung => Finding::fatal("gpu.hung", Action::Reboot, "a call to NVML did not return"),
        Fault::NoAccess => unread("NVML is denied access to /dev/nvidia*"),
        Fault::Crashed(how) => unread(&format!("NVML crashed ({how})")),
        Fault::Other(cause) => unread(&format!("NVML failed: {cause}")),
        Fault::Unsupported => unread("NVML does not support this"),
    }
}
