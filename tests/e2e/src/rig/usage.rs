//! What a process uses, as the kernel counts it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// A line of `/proc/PID/status`, such as `VmRSS` or `Threads`. Sizes are in KiB.
pub fn status_figure(pid: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once(&format!("\n{name}:")).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn peak_kib(pid: u32) -> u64 {
    status_figure(pid, "VmHWM")
}

/// User and system time, including that of children that have exited. Its resolution is 10 ms.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    Duration::from_millis(times.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
}

/// The target of each open file descriptor.
pub fn descriptors(pid: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries.filter_map(|entry| fs::read_link(entry.path()).ok()).collect()
}

/// The process ids of the children of `parent`, including zombies.
pub fn children(parent: u32) -> Vec<u32> {
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        (stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse() == Ok(parent)).then_some(pid)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
}
