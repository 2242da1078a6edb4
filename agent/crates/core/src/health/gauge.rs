//! The readings that are exported as metrics.

use super::amd::facts::AmdFacts;
use super::faults::occurrences::Occurrences;
use super::faults::record::FaultRecord;
use super::gpu::facts::GpuFacts;
use super::nic::counters;
use super::nic::facts::LinkFacts;
use super::nic::link::Role;
use super::settings::RepeatLimit;
use crate::model::finding::Severity;

// The name and help of the gauges that both makers' GPUs have.
const TEMPERATURE: (&str, &str) = ("gpu_temperature_celsius", "The GPU's temperature");
const UNCORRECTABLE: (&str, &str) =
    ("gpu_uncorrectable_ecc_errors", "Uncorrectable ECC errors since the driver loaded");

/// One number about one device.
#[derive(Debug, Clone)]
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub value: u64,
}

pub(super) fn fault_gauges(
    record: &FaultRecord,
    recent: &[Occurrences],
    limit: RepeatLimit,
) -> Vec<Gauge> {
    let on_record = [Severity::Fatal, Severity::Warning].map(|severity| {
        let faults = record.faults().iter().filter(|fault| fault.severity == severity);
        Gauge {
            name: "faults_on_record",
            help: "Occurrences of faults in the node's record",
            labels: vec![("severity", severity.to_string())],
            value: faults.map(|fault| u64::from(fault.occurrences)).sum(),
        }
    });
    let occurrences = recent.iter().map(|fault| Gauge {
        name: "fault_occurrences",
        help: "Occurrences of a fatal fault that count towards the limit on repeats",
        labels: vec![
            ("check", fault.check.to_string()),
            ("device", fault.device.clone().unwrap_or_default()),
            ("code", fault.code.map(|code| code.to_string()).unwrap_or_default()),
        ],
        value: fault.count.into(),
    });
    let limit = Gauge {
        name: "fault_repeat_limit",
        help: "How many occurrences make a fault a repeat",
        labels: Vec::new(),
        value: limit.count.get().into(),
    };
    on_record.into_iter().chain(occurrences).chain([limit]).collect()
}

/// Empty while NVML is paused, since the last readings would be exported as current ones.
pub(super) fn gpu_gauges(facts: &GpuFacts) -> Vec<Gauge> {
    if facts.paused {
        return Vec::new();
    }
    let mut gauges = Vec::new();
    for (pci, readings) in facts.readings() {
        let exported = [
            (TEMPERATURE.0, TEMPERATURE.1, &readings.temperature),
            (
                "gpu_memory_temperature_celsius",
                "The temperature of the GPU's memory",
                &readings.memory_temperature,
            ),
            (UNCORRECTABLE.0, UNCORRECTABLE.1, &readings.uncorrectable_ecc_errors),
            (
                "gpu_recovery_action",
                "The recovery action that the driver asks for; 0 is none",
                &readings.recovery_action,
            ),
            ("gpu_pcie_lanes", "PCIe lanes in use", &readings.pcie_lanes),
            ("gpu_pcie_replays", "The GPU's count of PCIe replays", &readings.pcie_replays),
            ("gpu_nvlinks_up", "NVLinks that are up", &readings.nvlinks_up),
            ("gpu_nvlink_errors", "The sum of the NVLink error counters", &readings.nvlink_errors),
        ];
        for (name, help, reading) in exported {
            if let Ok(value) = reading.get() {
                gauges.push(Gauge { name, help, labels: vec![("gpu", pci.to_string())], value });
            }
        }
    }
    gauges
}

pub(super) fn amd_gauges(facts: &AmdFacts) -> Vec<Gauge> {
    let mut gauges = Vec::new();
    for (pci, gpu) in &facts.gpus {
        let uncorrectable = gpu.errors.values().map(|counts| counts.uncorrectable);
        for ((name, help), value) in [
            (TEMPERATURE, gpu.temperatures.iter().map(|sensor| sensor.celsius).max()),
            (UNCORRECTABLE, uncorrectable.reduce(u64::saturating_add)),
            (("gpu_xgmi_links_up", "XGMI links that are up"), gpu.xgmi_links_up),
        ] {
            let labels = vec![("gpu", pci.to_string())];
            gauges.extend(value.map(|value| Gauge { name, help, labels, value }));
        }
    }
    gauges
}

pub(super) fn link_gauges(facts: &LinkFacts) -> Vec<Gauge> {
    let mut gauges = Vec::new();
    for link in facts.all().filter(|link| link.role != Role::Virtual) {
        let gauge = |name, help, value| Gauge {
            name,
            help,
            labels: vec![("device", link.name.clone()), ("port", link.port.to_string())],
            value,
        };
        gauges.push(gauge("link_up", "1 while the link is up", link.up.into()));
        if let Some(rate) = link.rate_gbps {
            let value = rate.bytes_per_second();
            gauges.push(gauge("link_rate_bytes_per_second", "The link's rate", value));
        }
        for (file, value) in &link.counters {
            let mut errors =
                gauge("link_errors", "An error counter as the device shows it", *value);
            errors.labels.push(("counter", counters::name(file).to_owned()));
            gauges.push(errors);
        }
    }
    gauges
}
