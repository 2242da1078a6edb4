//! Times and boots, as values. Only the other crates read a clock.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The kernel's random name for one boot, and the only proof of a reboot.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BootId(pub String);

/// Microseconds since boot. Unlike the wall clock it cannot jump, and unlike `Instant` it means
/// the same to the next daemon in this boot.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Uptime(pub u64);

impl Uptime {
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

/// One reading of both clocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Now {
    /// Only for showing to operators, since it can jump.
    pub wall: Timestamp,
    pub uptime: Uptime,
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { wall: Moment(self.wall).plus(duration).0, uptime: self.uptime + duration }
    }
}

/// Measures the time to a deadline by the uptime, so that a jump of the wall clock cannot bring the
/// deadline forward.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Timer {
    boot: BootId,
    ends: Uptime,
    /// The time that was left when the timer was first set.
    seconds: u64,
}

impl Timer {
    /// How long after a boot the wall clock may still be waiting for its first correction.
    const CLOCK_SET_WITHIN: Duration = Duration::from_mins(5);

    /// The timer to keep for the deadline `until`. Only the wall clock knows how long a reboot took,
    /// so a timer from an earlier boot is set again by it.
    pub fn keep(stored: Option<&Self>, until: Timestamp, boot: &BootId, now: Now) -> Self {
        let left = Moment(until).since(Moment(now.wall));
        let (ends, seconds) = match stored {
            Some(timer) if timer.boot == *boot => (timer.ends, timer.seconds),
            Some(timer) => {
                let length = Duration::from_secs(timer.seconds);
                let earliest = Uptime(0) + length.min(Self::CLOCK_SET_WITHIN);
                (earliest.max(now.uptime + left.min(length)), timer.seconds)
            }
            None => (now.uptime + left, left.as_secs()),
        };
        Self { boot: boot.clone(), ends, seconds }
    }

    /// Whether both clocks say that `until` has passed.
    pub fn has_run_out(&self, until: Timestamp, now: Now) -> bool {
        now.wall >= until && now.uptime >= self.ends
    }
}

/// A time in one of our cluster objects, to the second.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[schemars(description = "")]
pub struct Moment(#[schemars(with = "String", extend("format" = "date-time"))] pub Timestamp);

impl Moment {
    pub fn rounded_down(time: Timestamp) -> Self {
        Self(Timestamp::from_second(time.as_second()).unwrap_or_default())
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }

    /// The time between the two, whichever is earlier.
    pub fn abs_diff(self, other: Self) -> Duration {
        self.0.duration_since(other.0).unsigned_abs()
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration).unwrap_or(Timestamp::MIN))
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration).unwrap_or(Timestamp::MAX))
    }
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0}", self.0)
    }
}
