//! What a process uses, as the kernel counts it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

/// A line of `/proc/PID/status`, such as `VmRSS` or `Threads`. Sizes are in KiB.
pub fn status_figure(pid: u32, name: &str) -> u64 {
    figure(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), name)
}

fn figure(text: &str, name: &str) -> u64 {
    let (_, rest) = text.split_once(&format!("\n{name}:")).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// The most resident memory that the process has had since it started.
pub fn peak_kib(pid: u32) -> u64 {
    status_figure(pid, "VmHWM")
}

/// The memory that only this process has and that no file backs: `Anonymous` plus `Swap`.
///
/// `Private_Clean` and `Private_Dirty` would also count the program's file, by amounts that depend
/// on whether another process is running it and on whether it has been written to disk yet.
pub fn private_kib(pid: u32) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    figure(&rollup, "Anonymous") + figure(&rollup, "Swap")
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
