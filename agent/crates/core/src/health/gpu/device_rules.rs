//! The checks of one GPU. Pure. They go by what the GPU supports, never by its name.

use super::fault::Fault;
use super::readings::{Fabric, Readings};
use super::{Device, NVLINK_ERRORS, PCIE_REPLAYS};
use crate::health::facts::Facts;
use crate::health::judge::while_settling;
use crate::model::finding::{Action, Finding, Severity};

const SOFTWARE_THERMAL: u64 = 0x20;
const HARDWARE_THERMAL: u64 = 0x40;
const POWER_BRAKE: u64 = 0x80;
pub const HARDWARE_SLOWDOWN: u64 = 0x8 | HARDWARE_THERMAL | POWER_BRAKE;
/// The driver's table has room for 64.
const MOST_RETIRED_PAGES: u64 = 60;
const MOST_REPLAYS_A_MINUTE: u64 = 8;

/// One GPU, and what surrounds it.
pub struct Gpu<'a> {
    pub device: &'a Device,
    pub read: &'a Readings,
    /// What trends call it.
    pub key: String,
    pub node: &'a Facts,
}

/// A problem, or else the reason why the rule could not look.
type Answer<'a> = Result<Option<(Severity, Action, String)>, &'a Fault>;
type Rule = for<'a> fn(&Gpu<'a>) -> Answer<'a>;

/// Each check, the worst that it can find, and its rule.
const RULES: [(&str, Severity, Rule); 16] = [
    ("gpu.recovery_action", Severity::Fatal, recovery_action),
    ("gpu.ecc", Severity::Fatal, uncorrectable_ecc),
    ("gpu.row_remap", Severity::Fatal, row_remap),
    ("gpu.retired_pages", Severity::Fatal, retired_pages),
    ("gpu.sram", Severity::Fatal, sram),
    ("gpu.slowdown", Severity::Fatal, slowdown),
    ("gpu.nvlink", Severity::Fatal, nvlinks),
    ("gpu.fabric", Severity::Fatal, fabric),
    ("gpu.repair_pending", Severity::Warning, repair_pending),
    ("gpu.temperature", Severity::Warning, temperature),
    ("gpu.pcie_width", Severity::Warning, pcie_width),
    ("gpu.pcie_replays", Severity::Warning, pcie_replays),
    ("gpu.nvlink_errors", Severity::Warning, nvlink_errors),
    ("gpu.ecc_mode", Severity::Warning, ecc_mode),
    ("gpu.mig", Severity::Warning, mig),
    ("gpu.persistence", Severity::Warning, persistence),
];

pub fn findings(gpu: &Gpu) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (check, worst, rule) in RULES {
        let finding = match rule(gpu) {
            Ok(None) | Err(Fault::Unsupported) => continue,
            Ok(Some((severity, action, message))) => {
                let finding = Finding::new(check, severity, action, message);
                while_settling(
                    finding,
                    gpu.node.settling && ["gpu.nvlink", "gpu.fabric"].contains(&check),
                )
            }
            // Not knowing what could only have been a warning is no reason to doubt the node.
            Err(fault) => match fault.finding() {
                it if it.severity == Severity::Unknown && worst == Severity::Warning => {
                    Finding::warning(check, Action::None, it.message)
                }
                it => it,
            },
        };
        // A lost GPU fails every call in the same way.
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings
}

fn fatal(action: Action, message: impl Into<String>) -> (Severity, Action, String) {
    (Severity::Fatal, action, message.into())
}

fn warning(action: Action, message: impl Into<String>) -> (Severity, Action, String) {
    (Severity::Warning, action, message.into())
}

fn recovery_action<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    Ok(Some(match gpu.read.recovery_action.get()? {
        0 => return Ok(None),
        1 => fatal(Action::ResetGpu, "the driver asks for a reset"),
        2 => fatal(Action::Reboot, "the driver asks for a reboot"),
        3 => fatal(Action::None, "the driver asks for peer-to-peer jobs to end; start no new ones"),
        4 => fatal(Action::ResetGpu, "the driver asks for jobs to end, and then a reset"),
        other => warning(Action::Inspect, format!("the driver asks for recovery action {other}")),
    }))
}

fn uncorrectable_ecc<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let remembered = gpu.device.pci.and_then(|pci| gpu.node.learned.ecc_errors.get(&pci));
    let errors =
        remembered.map_or_else(|| gpu.read.uncorrectable_ecc_errors.get(), |count| Ok(*count))?;
    Ok((errors > 0).then(|| {
        fatal(
            Action::ResetGpu,
            format!("uncorrectable ECC errors since the driver loaded: {errors}"),
        )
    }))
}

fn row_remap<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    match (gpu.read.row_remap_failed.get(), gpu.read.row_remap_pending.get()) {
        (Ok(true), _) => Ok(Some(fatal(Action::Inspect, "a bad memory row could not be remapped"))),
        (_, Ok(true)) => Ok(Some(fatal(Action::ResetGpu, "a bad memory row awaits remapping"))),
        (Ok(false) | Err(Fault::Unsupported), pending) => pending.map(|_| None),
        (Err(fault), _) => Err(fault),
    }
}

fn retired_pages<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    if let Ok(pages @ MOST_RETIRED_PAGES..) = gpu.read.retired_pages.get() {
        return Ok(Some(fatal(Action::Inspect, format!("{pages} memory pages are retired"))));
    }
    Ok(gpu
        .read
        .retirement_pending
        .get()?
        .then(|| fatal(Action::ResetGpu, "a bad memory page awaits retirement")))
}

fn sram<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    Ok(gpu
        .read
        .sram_threshold_exceeded
        .get()?
        .then(|| fatal(Action::Inspect, "SRAM errors are over NVIDIA's threshold")))
}

fn repair_pending<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    Ok(gpu
        .read
        .repair_pending
        .get()?
        .then(|| warning(Action::ResetGpu, "a repair will be made at the next reset")))
}

/// Idling and the power cap also hold the clocks down, and are normal.
fn slowdown<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let reasons = gpu.read.clock_reasons.get()?;
    let causes = [
        (HARDWARE_THERMAL, "the hardware has slowed the clocks: it is too hot"),
        (POWER_BRAKE, "the hardware has slowed the clocks: the power brake is on"),
        (HARDWARE_SLOWDOWN, "the hardware has slowed the clocks"),
        (SOFTWARE_THERMAL, "the driver has slowed the clocks: it is too hot"),
    ];
    let level = if gpu.node.trends.slowed.contains(&gpu.key) { fatal } else { warning };
    Ok(causes
        .into_iter()
        .find(|(bits, _)| reasons & bits != 0)
        .map(|(_, cause)| level(Action::Inspect, cause)))
}

fn temperature<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let Readings {
        temperature,
        temperature_limit,
        memory_temperature,
        memory_temperature_limit,
        ..
    } = gpu.read;
    for (part, value, limit) in [
        ("the GPU", temperature, temperature_limit),
        ("its memory", memory_temperature, memory_temperature_limit),
    ] {
        // A limit of 0 means that there is none.
        if let (Ok(value), Ok(limit @ 1..)) = (value.get(), limit.get())
            && value > limit
        {
            return Ok(Some(warning(
                Action::Inspect,
                format!("{part} is at {value} C, over its limit of {limit} C"),
            )));
        }
    }
    temperature.get().map(|_| None)
}

/// The link's generation is not judged: an idle GPU drops to the first to save power.
fn pcie_width<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let (lanes, most) = (gpu.read.pcie_lanes.get()?, gpu.read.max_pcie_lanes.get()?);
    Ok((gpu.read.uses_pcie() && (1..most).contains(&lanes))
        .then(|| warning(Action::Inspect, format!("PCIe runs at x{lanes} of x{most}"))))
}

fn pcie_replays<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let replays = gpu
        .read
        .pcie_replays
        .get()
        .map(|_| gpu.node.trends.growth(&gpu.key, PCIE_REPLAYS).last_minute)?;
    Ok((replays > MOST_REPLAYS_A_MINUTE)
        .then(|| warning(Action::Inspect, format!("{replays} PCIe replays in the last minute"))))
}

fn nvlinks<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let up = gpu.read.nvlinks_up.get()?;
    if gpu.read.has_mig() {
        return Ok(None);
    }
    let before =
        gpu.device.pci.and_then(|pci| gpu.node.learned.gpus.get(&pci)).map_or(0, |it| it.nvlinks);
    // A card with no bridge has no link up, whatever its neighbours have. One on a fabric is no such card.
    let is_cabled = up > 0 || gpu.read.fabric.get().is_ok_and(|it| it.state != 0);
    let siblings = gpu.node.gpu.devices().filter(|it| is_cabled && it.name == gpu.device.name);
    let expected =
        siblings.filter_map(|it| it.readings.nvlinks_up.get().ok()).fold(before, u64::max);
    Ok((up < expected)
        .then(|| fatal(Action::Reboot, format!("{up} NVLinks are up, of {expected}"))))
}

fn nvlink_errors<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let errors = gpu
        .read
        .nvlink_errors
        .get()
        .map(|_| gpu.node.trends.growth(&gpu.key, NVLINK_ERRORS).last_hour)?;
    Ok((errors > 0)
        .then(|| warning(Action::Inspect, format!("{errors} NVLink errors in the last hour"))))
}

fn fabric<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let Fabric { state, status, health_mask, health_summary } = gpu.read.fabric.get()?;
    // In each two bits of the mask, 1 is true, 2 is false and 0 is not known.
    let is_set = |shift: u32| health_mask >> shift & 3 == 1;
    Ok(Some(match (state, status, health_summary) {
        (1 | 2, ..) => fatal(
            Action::Inspect,
            "it has not joined the NVLink fabric; is the fabric manager running?",
        ),
        (3, 1.., _) => fatal(
            Action::Reboot,
            format!("joining the NVLink fabric failed with NVML status {status}"),
        ),
        (3, _, 2) => fatal(Action::Inspect, "the NVLink fabric is unhealthy"),
        (3, ..) if health_summary == 3 || is_set(0) => {
            warning(Action::Inspect, "the NVLink fabric has lost bandwidth")
        }
        (3, ..) if is_set(4) => {
            warning(Action::Inspect, "a route in the NVLink fabric is unhealthy")
        }
        (3, ..) if health_mask >> 8 & 15 > 1 => {
            warning(Action::Inspect, "the NVLink fabric is misconfigured")
        }
        _ => return Ok(None),
    }))
}

fn ecc_mode<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let mode = gpu.read.ecc_mode.get()?;
    Ok(match (mode.current, mode.pending) {
        (true, true) => None,
        (false, false) => Some(warning(Action::None, "ECC is off; `nvidia-smi -e 1` turns it on")),
        _ => Some(warning(Action::Reboot, "a change of ECC mode is pending")),
    })
}

fn mig<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let mode = gpu.read.mig_mode.get()?;
    Ok((mode.current != mode.pending)
        .then(|| warning(Action::ResetGpu, "a change of MIG mode is pending")))
}

fn persistence<'a>(gpu: &Gpu<'a>) -> Answer<'a> {
    let message =
        "persistence mode is off, so each probe starts the GPU anew; run nvidia-persistenced";
    Ok((!gpu.read.persistence_mode.get()?).then(|| warning(Action::None, message)))
}
