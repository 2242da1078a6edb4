//! Reads AMD GPUs from their folders in sysfs.
//!
//! Only files that are known to be harmless are opened. Reading `xgmi_error` clears it, and reading
//! `amdgpu_gpu_recover` in debugfs resets the GPU.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::amd::facts::{AmdFacts, AmdGpu, BadPages, ErrorCounts, Temperature};
use nodekeeper_core::health::amd::gpu_metrics;
use nodekeeper_core::health::gpu::bus::BusFacts;

use super::sysfs;
use crate::host::files::if_present;

const DRIVER: &str = "amdgpu";

pub fn read(sysfs: &Path, bus: &BusFacts) -> AmdFacts {
    // The driver takes and leaves the GPUs one at a time, within its module's start and end.
    let is_changing =
        || sysfs::value(&sysfs.join("module/amdgpu/initstate")).is_ok_and(|state| state != "live");
    if bus.amd_gpus.is_empty() {
        return AmdFacts::default();
    }
    let changing = AmdFacts { is_driver_changing: true, ..AmdFacts::default() };
    if is_changing() {
        return changing;
    }
    let mut facts = AmdFacts::default();
    for gpu in &bus.amd_gpus {
        let device = sysfs::pci_device(sysfs, gpu.pci);
        if sysfs::link_name(&device.join("driver")).as_deref() == Some(DRIVER) {
            let read = read_gpu(&device)
                .unwrap_or_else(|cause| unreadable(&format!("{cause}; the GPU may be in a reset")));
            facts.gpus.insert(gpu.pci, read);
        }
    }
    if is_changing() { changing } else { facts }
}

/// The facts when [`read`] has not returned.
pub fn timed_out(bus: &BusFacts) -> AmdFacts {
    let stuck = unreadable("a read of the AMD GPUs' files did not return");
    let bound = bus.amd_gpus.iter().filter(|gpu| gpu.driver.as_deref() == Some(DRIVER));
    AmdFacts { gpus: bound.map(|gpu| (gpu.pci, stuck.clone())).collect(), ..AmdFacts::default() }
}

fn unreadable(cause: &str) -> AmdGpu {
    AmdGpu { unreadable: Some(cause.to_owned()), ..AmdGpu::default() }
}

fn read_gpu(device: &Path) -> Result<AmdGpu, String> {
    let text = |file: &str| sysfs::value(&device.join(file)).ok().filter(|text| !text.is_empty());
    // The driver refuses this read during a reset, so it goes first.
    let unique_id = if_present(fs::read_to_string(device.join("unique_id")))
        .map_err(|error| format!("cannot read unique_id: {error}"))?;
    let model = sysfs::hex(&device.join("device")).ok();
    Ok(AmdGpu {
        unreadable: None,
        unique_id: unique_id.map(|id| id.trim().to_owned()).filter(|id| !id.is_empty()),
        serial: text("serial_number"),
        model,
        name: text("product_name").or_else(|| model.map(|id| format!("AMD Instinct {id:#06x}"))),
        vbios: text("vbios_version"),
        memory_bytes: text("mem_info_vram_total").and_then(|bytes| bytes.parse().ok()),
        errors: error_counts(&device.join("ras"))?,
        bad_pages: bad_pages(&text("ras/gpu_vram_bad_pages").unwrap_or_default()),
        xgmi_links_up: xgmi_links_up(device),
        temperatures: temperatures(device),
    })
}

/// A block can have both kinds of file, and then each may hold the same errors.
fn error_counts(ras: &Path) -> Result<BTreeMap<String, ErrorCounts>, String> {
    let mut blocks = BTreeMap::<_, ErrorCounts>::new();
    for (name, path) in sysfs::list(ras).unwrap_or_default() {
        let Some(block) = name.strip_suffix("_err_count").or(name.strip_prefix("aca_")) else {
            continue;
        };
        // The driver has a file for some blocks that it cannot query.
        let Ok(text) = sysfs::value(&path) else { continue };
        let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok());
        let uncorrectable: u64 = count("ue:").ok_or_else(|| format!("ras/{name} has no count"))?;
        let counts = blocks.entry(block.to_owned()).or_default();
        counts.uncorrectable = counts.uncorrectable.max(uncorrectable);
        counts.corrected = counts.corrected.max(count("ce:").unwrap_or(0));
        counts.deferred = counts.deferred.max(count("de:").unwrap_or(0));
    }
    Ok(blocks)
}

/// Each line is like `0x0001a2b3 : 0x00001000 : R`.
fn bad_pages(table: &str) -> BadPages {
    let with_flag = |flag| table.lines().filter(|line| line.ends_with(flag)).count() as u64;
    BadPages {
        reserved: with_flag(": R"),
        pending: with_flag(": P"),
        unreservable: with_flag(": F"),
    }
}

/// An older driver gives no live status. It only counts the links to each member of the hive as they
/// were when it loaded, and has no such file for a GPU that is in no hive.
fn xgmi_links_up(device: &Path) -> Option<u64> {
    let table = fs::read(device.join("gpu_metrics")).unwrap_or_default();
    gpu_metrics::xgmi_links_up(&table).or_else(|| {
        let counts = if_present(fs::read_to_string(device.join("xgmi_num_links"))).ok()?;
        let counts = counts.unwrap_or_default();
        let links = |count| u8::from_str_radix(count, 16).ok().map(u64::from);
        counts.split_whitespace().map(links).sum()
    })
}

fn temperatures(device: &Path) -> Vec<Temperature> {
    let read = |(name, input): (String, PathBuf)| {
        let sensor = name.strip_suffix("_input").filter(|sensor| sensor.starts_with("temp"))?;
        let value = |kind| sysfs::value(&input.with_file_name(format!("{sensor}_{kind}"))).ok();
        let celsius = |kind| Some(value(kind)?.parse::<u64>().ok()? / 1000);
        Some(Temperature {
            sensor: value("label").unwrap_or_else(|| sensor.to_owned()),
            celsius: celsius("input")?,
            limit: celsius("crit"),
        })
    };
    let monitors = sysfs::list(&device.join("hwmon")).unwrap_or_default();
    let files = monitors.iter().flat_map(|(_, folder)| sysfs::list(folder).unwrap_or_default());
    files.filter_map(read).collect()
}
