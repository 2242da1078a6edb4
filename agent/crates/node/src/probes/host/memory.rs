//! Reads how much memory the host has, and how much of it the kernel has given up on.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;

use anyhow::Result;
use nix::unistd::{SysconfVar, sysconf};
use nodekeeper_core::health::host::facts::{Memory, MemorySize};

use super::attribute;
use crate::host::Host;
use crate::probes::sysfs;

#[derive(Clone, Copy)]
pub struct Reading {
    pub memory: Memory,
    total_kib: u64,
}

/// `zoneinfo` has lines for each CPU in each zone, so the size is taken from `last` for as long as
/// `MemTotal` stays the same.
pub fn read(host: &Host, last: Option<Reading>) -> Result<Option<Reading>> {
    let meminfo = attribute::text(&host.procfs.join("meminfo"))?.unwrap_or_default();
    let kib = |name| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    let Some(total_kib) = kib("MemTotal:") else { return Ok(None) };
    let size = match last {
        Some(last) if last.total_kib == total_kib => last.memory.size,
        _ => size(host, total_kib)?,
    };
    let memory = Memory { size, corrupted_kib: kib("HardwareCorrupted:").unwrap_or(0) };
    Ok(Some(Reading { memory, total_kib }))
}

fn size(host: &Host, total_kib: u64) -> Result<MemorySize> {
    let list = |file| -> Result<_> {
        let text = attribute::text(&host.sysfs.join("devices/system").join(file))?;
        Ok(text.as_deref().and_then(sysfs::ranges))
    };
    let zoneinfo = attribute::text(&host.procfs.join("zoneinfo"))?.unwrap_or_default();
    let pages = present_pages(&zoneinfo, list("node/has_cpu")?.as_deref());
    let page_size = sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or(0).cast_unsigned();
    let installed_kib = pages.saturating_mul(page_size / 1024);
    let is_installed = installed_kib > 0;
    let length = |range: &RangeInclusive<u32>| u64::from(range.end().abs_diff(*range.start())) + 1;
    Ok(MemorySize {
        mib: if is_installed { installed_kib } else { total_kib } / 1024,
        is_installed,
        cpus: list("cpu/present")?.map(|cpus| cpus.iter().map(length).sum()),
        is_virtual_machine: has_hypervisor_flag(host),
    })
}

/// The pages that exist, whoever has reserved them. A NUMA node with no CPU is left out: it is a
/// GPU's or a CXL device's memory, which is there only while its driver is loaded. A kernel without
/// NUMA lists no `nodes_with_cpus`.
fn present_pages(zoneinfo: &str, nodes_with_cpus: Option<&[RangeInclusive<u32>]>) -> u64 {
    let has_cpus = |node| nodes_with_cpus.is_none_or(|all| all.iter().any(|n| n.contains(&node)));
    let (mut pages, mut counts) = (0_u64, false);
    for line in zoneinfo.lines() {
        let mut words = line.split_whitespace();
        match (words.next(), words.next()) {
            (Some("Node"), Some(node)) => {
                counts = node.trim_end_matches(',').parse().is_ok_and(has_cpus);
            }
            (Some("present"), Some(present)) if counts => {
                pages = pages.saturating_add(present.parse().unwrap_or(0));
            }
            _ => {}
        }
    }
    pages
}

/// Stops at the first CPU's flags. Only x86 has this one.
fn has_hypervisor_flag(host: &Host) -> bool {
    let Ok(cpuinfo) = File::open(host.procfs.join("cpuinfo")) else { return false };
    let lines = BufReader::new(cpuinfo).lines().map_while(Result::ok);
    let flags = lines.take_while(|line| !line.is_empty()).find(|line| line.starts_with("flags"));
    flags.is_some_and(|flags| flags.split_whitespace().any(|flag| flag == "hypervisor"))
}
