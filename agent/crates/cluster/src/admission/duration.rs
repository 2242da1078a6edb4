//! The rules for a duration, in CEL. They follow the two grammars that jiff parses a `Period` by.

use std::time::Duration;

use nodekeeper_core::text::{brief, join};

/// The server prices each rule by this bound. A duration with every unit spelt out has half as much.
pub const MAX_LENGTH: i64 = 256;

const ZERO: &str = "0+";
const WHOLE: &str = r"\d+";
const DECIMAL: &str = r"\d+([.,]\d{1,9})?";

/// Each unit's number and spellings, in the order that they must come in. Years and months have no
/// fixed length, so only zero of them is a duration.
const DATE_UNITS: [(&str, &str); 4] =
    [(ZERO, "y|yrs?|years?"), (ZERO, "mos?|months?"), (WHOLE, "w|wks?|weeks?"), (WHOLE, "d|days?")];
const TIME_UNITS: [(&str, &str); 6] = [
    (DECIMAL, "h|hrs?|hours?"),
    (DECIMAL, "m|mins?|minutes?"),
    (DECIMAL, "s|secs?|seconds?"),
    (DECIMAL, "ms|msecs?|millis?|milliseconds?"),
    (DECIMAL, "[uµ]s|[uµ]secs?|micros?|microseconds?"),
    (WHOLE, "ns|nsecs?|nanos?|nanoseconds?"),
];

/// A comma or a `T` at the end, or another number after a fraction.
const MISPLACED: &str = r",\s*$|[Tt]$|\d[.,]\d+\D+\d";

/// What follows the number of each large unit in either grammar, and the unit's seconds.
const LARGE_UNITS: [(&str, u32); 5] =
    [("w", 604_800), ("d", 86_400), ("h", 3600), ("m($|[^a-z]|in)", 60), ("s", 1)];

/// Each rule with its message.
pub fn rules(longest: Duration) -> [(String, String); 3] {
    [
        (
            format!(
                r"self.matches(r'^\+?({}|{})$') && !self.matches(r'{MISPLACED}')",
                friendly(),
                iso()
            ),
            "this is not a duration; write one with a unit: 30s, 10m, 1h 30m".into(),
        ),
        ("self.matches('[1-9]')".into(), "this duration must be above zero".into()),
        (
            format!("{} <= {}.0", seconds_at_least(), longest.as_secs()),
            format!("this duration is longer than the limit of {}", brief(longest)),
        ),
    ]
}

/// `1h 30m`, `2 days, 01:30:00`
fn friendly() -> String {
    let optional = |units: &[(&str, &str)]| {
        join(units.iter().map(|(number, names)| format!(r"({number}\s*({names})(,\s)?\s*)?")), "")
    };
    format!(r"{}(\d+:\d+:{DECIMAL}\s*|{})", optional(&DATE_UNITS), optional(&TIME_UNITS))
}

/// `P2DT1H30M`
fn iso() -> String {
    format!(r"(?i:P(0+Y)?(0+M)?(\d+W)?(\d+D)?(T({DECIMAL}H)?({DECIMAL}M)?({DECIMAL}S)?)?)")
}

/// An expression that is never more than the duration: it leaves out fractions and the small units.
fn seconds_at_least() -> String {
    let term = |(unit, seconds)| {
        format!(r"double('0' + self.find(r'(?i)[\d.,]+\s*{unit}').find(r'^\d+')) * {seconds}.0")
    };
    join(LARGE_UNITS.map(term), " + ")
}
