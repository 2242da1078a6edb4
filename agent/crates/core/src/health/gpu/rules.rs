//! The checks of the GPUs as a set. Pure.

use std::collections::BTreeSet;

use super::NvmlFacts;
use super::device_rules::{self, Gpu};
use super::fault::Fault;
use crate::health::facts::Facts;
use crate::health::pci::PciAddress;
use crate::health::settings::Expect;
use crate::model::finding::{Action, Finding};
use crate::text::{count, join};

const HOLDERS_NAMED: usize = 20;

pub fn findings(node: &Facts, expect: &Expect, ignored: &BTreeSet<String>) -> Vec<Finding> {
    let (facts, bus) = (&node.gpu, &node.gpu.bus);
    let mut findings: Vec<_> = bus.unreadable.iter().map(|it| it.finding("gpu.pci")).collect();
    let (guests, ours): (Vec<_>, Vec<_>) = bus.gpus.iter().partition(|it| it.is_passed_through());
    findings.extend(guests.iter().map(|gpu| {
        Finding::info("gpu.passthrough", "passed through to a guest, so not checked").on(gpu.pci)
    }));
    let ours: Vec<_> = ours.iter().map(|gpu| gpu.pci).collect();

    // A sandbox may show GPUs through NVML and hide the bus.
    let present = guests.len() + ours.len().max(facts.devices().count());
    let expected = expect.gpus.unwrap_or(0);
    let unwanted = ours.iter().filter(|pci| ignored.contains(&pci.to_string())).count();
    let needs_nvml = present.max(expected) > guests.len() + unwanted;
    if facts.paused && needs_nvml {
        findings.push(Finding::unknown("gpu.paused", "GPUs are not read while maintenance runs"));
    }
    if present < expected && bus.unreadable.is_empty() {
        let message = format!("found {}, expected {expected}", count(present, "GPU"));
        findings.push(Finding::fatal("gpu.count", Action::Inspect, message));
    }
    if expect.gpus.is_none() && bus.unreadable.is_empty() && facts.nvml.is_some() {
        findings.extend(vanished(node));
    }
    if let Some(nvml) = &facts.nvml {
        findings.extend(nvml_findings(node, nvml, &ours, needs_nvml));
        findings.extend(versions(node, nvml, expect));
    }
    if !facts.holders.is_empty() {
        let holders = join(facts.holders.iter().take(HOLDERS_NAMED), ", ");
        findings.push(Finding::info(
            "gpu.holders",
            format!("the GPU driver is held open by {holders}"),
        ));
    }
    if present == 0 && findings.is_empty() {
        findings.push(Finding::info("gpu.none", "this machine has no NVIDIA GPU"));
    }
    findings
}

fn vanished(node: &Facts) -> impl Iterator<Item = Finding> {
    let is_here = |pci: PciAddress| {
        node.gpu.bus.gpus.iter().any(|it| it.pci == pci)
            || node.gpu.devices().any(|it| it.pci == Some(pci))
    };
    let message = "this GPU was here before, and is gone; if that was meant, run `agent accept`";
    let gone = node.learned.gpus.keys().filter(move |pci| !is_here(**pci));
    gone.map(move |pci| Finding::fatal("gpu.missing", Action::Inspect, message).on(pci))
}

fn nvml_findings(
    node: &Facts,
    nvml: &NvmlFacts,
    on_bus: &[PciAddress],
    needed: bool,
) -> Vec<Finding> {
    let mut findings = Vec::from_iter(
        nvml.fault.as_ref().filter(|it| needed || **it == Fault::Hung).map(Fault::finding),
    );
    let mut unseen: Vec<_> = on_bus.to_vec();
    unseen.retain(|pci| nvml.devices.iter().all(|device| device.pci != Some(*pci)));
    // NVML counts in bus order, so when the numbers agree its nameless GPUs are the unseen ones.
    let can_name =
        nvml.devices.iter().filter(|device| device.pci.is_none()).count() == unseen.len();
    let mut unseen = unseen.into_iter();
    for device in &nvml.devices {
        let pci = device.pci.or_else(|| if can_name { unseen.next() } else { None });
        let key = pci.map_or_else(|| format!("GPU {}", device.index), String::from);
        let gpu = Gpu { device, read: &device.readings, key, node };
        let own = device
            .fault
            .as_ref()
            .map_or_else(|| device_rules::findings(&gpu), |it| vec![it.finding()]);
        findings.extend(own.into_iter().map(|finding| finding.on(&gpu.key)));
    }
    if nvml.fault.is_none() {
        let message = "on the PCI bus, but NVML does not list it";
        findings.extend(
            unseen.map(|pci| Finding::fatal("gpu.missing", Action::Reboot, message).on(pci)),
        );
    }
    findings
}

fn versions(node: &Facts, nvml: &NvmlFacts, expect: &Expect) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some((found, wanted)) =
        nvml.driver_version.as_ref().zip(expect.driver_version.as_ref()).filter(|(a, b)| a != b)
    {
        findings.push(Finding::warning(
            "gpu.driver_version",
            Action::None,
            format!("the driver is {found}; install {wanted}"),
        ));
    }
    let gpus = node.gpu.identified();
    for gpu in &gpus {
        let peers =
            || gpus.iter().filter(|it| it.name == gpu.name).filter_map(|it| it.vbios.as_ref());
        let usual =
            peers().max_by_key(|version| (peers().filter(|it| it == version).count(), *version));
        if let Some((own, usual)) = gpu.vbios.as_ref().zip(usual).filter(|(a, b)| a != b) {
            let message = format!("its VBIOS is {own}; update it to match its neighbours' {usual}");
            findings.push(Finding::warning("gpu.vbios", Action::None, message).on(gpu.pci));
        }
    }
    findings
}
