//! Reads the clocks, whose values the pure code takes as arguments.

use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use nodekeeper_core::model::time::{Now, Uptime};

/// The time since boot, including any time in suspend. Unlike the wall clock, it never jumps.
pub fn uptime() -> Uptime {
    Uptime(0) + clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

pub fn now() -> Now {
    Now { wall: Timestamp::now(), uptime: uptime() }
}
