//! The clock for times that are stored in cluster objects, or compared with them.

use jiff::Timestamp;
use nodekeeper_core::model::time::Moment;

/// The wall clock, rounded down to the second as the API server stores it.
pub fn now() -> Moment {
    Moment(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}
