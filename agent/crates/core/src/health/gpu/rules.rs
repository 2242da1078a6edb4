//! The checks of the GPUs as a set. Those of a single GPU are in `device_rules.rs`.

use std::collections::BTreeSet;

use super::bus::BusDevice;
use super::device_rules;
use super::facts::{Gpu, GpuFacts, NvmlFacts};
use super::library_rules;
use super::rule::GpuContext;
use crate::health::facts::Facts;
use crate::health::hardware::difference::GpuDifference;
use crate::health::settings::Expect;
use crate::model::check::Check;
use crate::model::finding::{Action, Finding};
use crate::text::join;

const MAX_HOLDERS_LISTED: usize = 20;

/// `ignored` lists the devices that the config ignores, by what findings call them.
pub fn findings(
    node: &Facts,
    differences: &[GpuDifference],
    expect: &Expect,
    ignored: &BTreeSet<String>,
) -> Vec<Finding> {
    let facts = &node.gpu;
    let needs_nvml = needs_nvml(facts, expect, ignored);
    let mut findings = Vec::new();

    for unreadable in &facts.bus.unreadable {
        findings.push(unreadable.finding(Check::GpuPci));
    }
    for pci in facts.bus.passed_through() {
        findings.push(passed_through().on(pci));
    }
    for (gpu, driver) in facts.bus.with_other_driver() {
        findings.push(with_other_driver(gpu, driver, node).on(gpu.pci));
    }
    let has_amd_gpus = facts.bus.amd_gpus.iter().any(|gpu| !gpu.is_passed_through());
    if facts.paused && (needs_nvml || has_amd_gpus) {
        let message = "GPUs are not read while maintenance runs";
        findings.push(Finding::unknown(Check::GpuPaused, message));
    }

    // The order of findings is the order of the report, in which versions come after faults.
    let mut version_findings = Vec::new();
    for difference in differences {
        match difference {
            GpuDifference::TooFew { .. } => {
                let message = difference.to_string();
                findings.push(Finding::fatal(Check::GpuCount, Action::Inspect, message));
            }
            GpuDifference::Missing(pci) => {
                let message = "this GPU was here before, and is gone; if that was intended, run `agent accept`";
                findings.push(Finding::fatal(Check::GpuMissing, Action::Inspect, message).on(pci));
            }
            GpuDifference::OtherDriver { .. } => {
                let message = difference.to_string();
                let finding = Finding::warning(Check::GpuDriverVersion, Action::None, message);
                version_findings.push(finding);
            }
            GpuDifference::NvlinksUnreported { pci, expected } => {
                let message = format!(
                    "the driver no longer reports this GPU's {expected} NVLinks; if that was intended, run `agent accept`"
                );
                findings.push(Finding::unknown(Check::GpuNvlink, message).on(pci));
            }
            GpuDifference::FewerXgmiLinks { .. } if facts.paused => {}
            GpuDifference::FewerXgmiLinks { pci, seen, expected } => {
                let message = format!("{seen} of {expected} XGMI links are up");
                findings.push(Finding::fatal(Check::GpuXgmi, Action::Reboot, message).on(pci));
            }
            // `device_rules` reports NVLinks that are down. Only a job's baseline expects the others.
            GpuDifference::FewerNvlinks { .. }
            | GpuDifference::NotInNvml(_)
            | GpuDifference::PcieLanesUnreported { .. }
            | GpuDifference::FewerPcieLanes { .. } => {}
        }
    }
    if let Some(nvml) = &facts.nvml {
        findings.extend(library_rules::finding(nvml, needs_nvml, node));
        findings.extend(check_each_gpu(node, nvml, differences));
    }
    findings.extend(version_findings);
    findings.extend(mismatched_vbios(&facts.identified()));

    if !facts.holders.is_empty() {
        let holders = join(facts.holders.iter().take(MAX_HOLDERS_LISTED), ", ");
        let message = format!("the GPU driver is held open by {holders}");
        findings.push(Finding::info(Check::GpuHolders, message));
    }
    if node.gpu_count() == 0 && findings.is_empty() {
        findings
            .push(Finding::info(Check::GpuNone, "this machine has no NVIDIA or AMD Instinct GPU"));
    }
    findings
}

pub fn passed_through() -> Finding {
    Finding::info(Check::GpuPassthrough, "passed through to a guest, so not checked")
}

/// A reboot would bind the same driver again.
fn with_other_driver(gpu: &BusDevice, driver: &str, node: &Facts) -> Finding {
    let has_run_jobs = node.learned.gpus.get(&gpu.pci).is_some_and(|gpu| gpu.name.is_some());
    if gpu.is_display && !has_run_jobs {
        let message = format!("this display card is bound to {driver}, so it is not checked");
        Finding::warning(Check::GpuUnmanaged, Action::None, message)
    } else {
        let message =
            format!("the GPU is bound to {driver}, and not to NVIDIA's driver; blacklist {driver}");
        // The GPU operator's pod unloads nouveau itself.
        library_rules::absent_driver(
            Finding::fatal(Check::GpuDriver, Action::Inspect, message),
            node,
        )
    }
}

/// Whether the node has, or should have, an NVIDIA GPU that is neither passed through nor ignored.
fn needs_nvml(facts: &GpuFacts, expect: &Expect, ignored: &BTreeSet<String>) -> bool {
    let ignored = facts.bus.of_host().filter(|pci| ignored.contains(&pci.to_string()));
    let unchecked = facts.bus.passed_through().count() + ignored.count();
    let expected = if facts.bus.amd_gpus.is_empty() { expect.gpus.unwrap_or(0) } else { 0 };
    facts.count().max(expected) > unchecked
}

/// The findings of each GPU that NVML counts, then one for each GPU that only the bus shows.
///
/// NVML cannot give the address of a GPU that it has lost. It counts in bus order, though, so if it
/// has as many GPUs without an address as the bus has unlisted ones, they pair up in that order.
fn check_each_gpu(node: &Facts, nvml: &NvmlFacts, differences: &[GpuDifference]) -> Vec<Finding> {
    let unlisted: Vec<_> = nvml.unlisted(&node.gpu.bus).collect();
    let without_address = nvml.devices.iter().filter(|device| device.pci.is_none()).count();
    let can_pair_up = without_address == unlisted.len();
    let mut unlisted = unlisted.into_iter();

    let mut findings = Vec::new();
    for device in &nvml.devices {
        let pci = if device.pci.is_none() && can_pair_up { unlisted.next() } else { device.pci };
        let name = pci.map_or_else(|| format!("GPU {}", device.index), String::from);
        let of_device = match &device.fault {
            Some(fault) => vec![fault.finding()],
            None => device_rules::findings(&GpuContext {
                pci: device.pci,
                name: &name,
                readings: &device.readings,
                node,
                differences,
            }),
        };
        findings.extend(of_device.into_iter().map(|finding| finding.on(&name)));
    }
    // If NVML failed as a whole, that one finding explains every unlisted GPU.
    if nvml.fault.is_none() {
        for pci in unlisted {
            let message = "on the PCI bus, but NVML does not list it";
            findings.push(Finding::fatal(Check::GpuMissing, Action::Reboot, message).on(pci));
        }
    }
    findings
}

fn mismatched_vbios(gpus: &[Gpu]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for gpu in gpus {
        if let (Some(own), Some(usual)) = (&gpu.vbios, usual_vbios(gpu, gpus))
            && own != usual
        {
            let message =
                format!("the VBIOS is {own}; update it to {usual}, as on other GPUs of this model");
            findings.push(Finding::warning(Check::GpuVbios, Action::None, message).on(gpu.pci));
        }
    }
    findings
}

/// The most common version among GPUs of the same model. The highest wins a tie.
fn usual_vbios<'a>(gpu: &Gpu, gpus: &'a [Gpu]) -> Option<&'a String> {
    let peers = gpus.iter().filter(|peer| peer.name == gpu.name);
    let versions: Vec<_> = peers.filter_map(|peer| peer.vbios.as_ref()).collect();
    let occurrences = |version| versions.iter().filter(|other| **other == version).count();
    versions.iter().copied().max_by_key(|version| (occurrences(*version), *version))
}
