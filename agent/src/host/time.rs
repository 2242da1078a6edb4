//! Two clocks: one for deciding, one for telling people.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Microseconds since boot. Unlike the wall clock it cannot jump, and unlike `Instant` it means
/// the same to the next daemon in this boot.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Uptime(pub u64);

impl Uptime {
    pub fn now() -> Self {
        Self(0) + clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Now {
    /// Only ever shown.
    pub wall: Timestamp,
    pub uptime: Uptime,
}

impl Now {
    pub fn read() -> Self {
        Self { wall: Timestamp::now(), uptime: Uptime::now() }
    }
}
