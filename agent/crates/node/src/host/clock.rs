use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use nodekeeper_core::model::time::{Now, Uptime};

pub fn uptime() -> Uptime {
    Uptime(0) + clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

pub fn now() -> Now {
    Now { wall: Timestamp::now(), uptime: uptime() }
}
