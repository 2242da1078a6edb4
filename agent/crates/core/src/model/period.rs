//! A length of time as it is written in a file: `90s`, `1h 30m`, `2d`.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

/// A duration above zero and at most a year long, so that adding it to a clock cannot overflow.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
#[schemars(description = "A duration, such as 90s or 1h 30m.", extend("pattern" = Period::PATTERN))]
pub struct Period(Duration);

impl Period {
    /// A loose pattern, by which the CRDs' schemas know a field of this type.
    pub const PATTERN: &str = "^ *[0-9P].*[A-Za-z]$";
    pub const MAX: Duration = Duration::from_hours(366 * 24);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes * 60)
    }

    pub const fn get(self) -> Duration {
        self.0
    }
}

/// Reads and writes a `Duration` like a [`Period`], for settings where zero means "do not wait".
pub mod zero_or_period {
    use super::{Deserialize, Duration, Period, Serialize, parse};

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        parse(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }

    pub fn serialize<S: serde::Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        Period(*duration).serialize(to)
    }
}

fn parse(text: &str) -> Result<Duration, String> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let parsed = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok());
    match parsed {
        Some(duration) if duration <= Period::MAX => Ok(duration),
        Some(_) => Err(format!("`{text}` is longer than the limit of a year")),
        None => Err(format!("`{text}` is not a duration; write one with a unit: 30s, 10m, 1h 30m")),
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match parse(&text)? {
            Duration::ZERO => Err("this duration must be above zero".to_owned()),
            duration => Ok(Self(duration)),
        }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        format!("{:#}", SignedDuration::try_from(period.0).unwrap_or(SignedDuration::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_parse_and_survive_storage() {
        for (text, millis) in
            [("500ms", 500), ("1h30m", 5_400_000), ("1.5h", 5_400_000), ("2 days", 172_800_000)]
        {
            let period = Period::try_from(text.to_owned()).unwrap();
            assert_eq!(period.get(), Duration::from_millis(millis));
            assert_eq!(Period::try_from(String::from(period)), Ok(period));
        }
    }

    #[test]
    fn ambiguous_and_out_of_range_durations_are_refused() {
        for text in ["30", "0s", "-5m", "1 month", "400d", ""] {
            assert!(Period::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
