//! Virtual time.

use jiff::Timestamp;
use nodekeeper_core::model::time::Moment;

/// A length of time, or the time since the run began.
pub type Seconds = u32;

pub const MINUTE: Seconds = 60;

/// 2027-01-04T10:00:00Z.
const START: i64 = 1_799_056_800;

/// What a clock that is `skew` seconds ahead shows at `now`.
pub fn on_clock(now: Seconds, skew: i32) -> Moment {
    Moment(Timestamp::from_second(START + i64::from(now) + i64::from(skew)).unwrap())
}

/// The time by the API server's clock, which is right.
pub fn moment(now: Seconds) -> Moment {
    on_clock(now, 0)
}
