use nodekeeper_core::model::time::Moment;

/// The wall clock, rounded down to the second as the API server stores it.
pub fn now() -> Moment {
    Moment(jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default())
}
