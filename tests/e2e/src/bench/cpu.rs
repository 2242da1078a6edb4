//! CPU time, more finely than the 10 ms ticks of `/proc`, of which node exporter takes about four.

use std::fs;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// The time of the process itself, to the nanosecond.
pub fn own(pid: u32) -> Duration {
    clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).unwrap().now().unwrap().into()
}

/// The time of its children that have exited, which the kernel shows only in ticks.
pub fn of_children(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
    Duration::from_millis(times.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
}
