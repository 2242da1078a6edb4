//! Maintenance windows: when a Budget lets a job begin.

use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;

use crate::model::budget::Window;
use crate::model::time::Moment;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const WEEK: Duration = Duration::from_hours(7 * 24);

/// Whether a job may begin now, and when that changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Always,
    /// A window is open, and closes then.
    Until(Moment),
    /// No window is open, and the next opens then.
    From(Moment),
}

impl Opening {
    /// When the next window opens, if none is open.
    pub fn opens(self) -> Option<Moment> {
        match self {
            Self::From(moment) => Some(moment),
            Self::Always | Self::Until(_) => None,
        }
    }

    /// When the window that is open closes.
    pub fn closes(self) -> Option<Moment> {
        match self {
            Self::Until(moment) => Some(moment),
            Self::Always | Self::From(_) => None,
        }
    }
}

/// All of a Budget's windows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Windows(Vec<Weekly>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Weekly {
    /// An empty list means every day.
    days: Vec<Weekday>,
    start: Time,
    length: Duration,
    zone: TimeZone,
}

impl Windows {
    pub fn new(windows: &[Window]) -> Result<Self, String> {
        let parse = |(index, window)| {
            Weekly::new(window).map_err(|cause| format!("spec.windows[{index}]: {cause}"))
        };
        windows.iter().enumerate().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Windows that touch or overlap count as one.
    pub fn at(&self, now: Moment) -> Opening {
        let spans = self.0.iter().flat_map(|weekly| weekly.around(now));
        let mut spans: Vec<_> = spans.filter(|(_, end)| *end > now).collect();
        spans.sort_unstable();
        match spans.first() {
            None => Opening::Always,
            Some((start, _)) if *start > now => Opening::From(*start),
            Some(_) => {
                let extend = |reach: Moment, (start, end): &_| {
                    if *start <= reach { reach.max(*end) } else { reach }
                };
                let reach = spans.iter().fold(now, extend);
                if reach.since(now) > WEEK { Opening::Always } else { Opening::Until(reach) }
            }
        }
    }
}

impl Weekly {
    fn new(window: &Window) -> Result<Self, String> {
        let zone = window.time_zone.as_deref().unwrap_or("UTC");
        let start = &window.start;
        let time = |(hour, minute): (&str, &str)| {
            Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
        };
        Ok(Self {
            days: window.days.iter().map(|day| weekday(day)).collect::<Result<_, _>>()?,
            start: start
                .split_once(':')
                .and_then(time)
                .ok_or_else(|| format!("`{start}` is not a time of day, such as 22:00"))?,
            length: Some(window.duration.get())
                .filter(|length| *length <= WEEK)
                .ok_or("a window lasts at most 7d")?,
            zone: TimeZone::get(zone)
                .map_err(|_| format!("`{zone}` is not a time zone, such as America/Chicago"))?,
        })
    }

    /// The window's starts and ends, from over a week before `now` until over a week after.
    fn around(&self, now: Moment) -> impl Iterator<Item = (Moment, Moment)> {
        let today = self.zone.to_datetime(now.0).date();
        let dates = (-8..=8).filter_map(move |offset: i32| today.checked_add(offset.days()).ok());
        let chosen =
            dates.filter(|date| self.days.is_empty() || self.days.contains(&date.weekday()));
        // A start that the clocks skip moves on by the gap. Of one that they repeat, the first counts.
        let starts =
            chosen.filter_map(|date| self.zone.to_timestamp(date.to_datetime(self.start)).ok());
        starts.map(|start| (Moment(start), Moment(start).plus(self.length)))
    }
}

fn weekday(text: &str) -> Result<Weekday, String> {
    let is_meant = |name: &&str| text.len() >= 3 && name.starts_with(&text.to_lowercase());
    let number = (1..).zip(DAYS).find(|(_, name)| is_meant(name)).map(|(number, _)| number);
    (number.and_then(|number| Weekday::from_monday_one_offset(number).ok()))
        .ok_or_else(|| format!("`{text}` is not a day, such as Sat"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(windows: Value) -> Result<Windows, String> {
        Windows::new(&serde_json::from_value::<Vec<Window>>(windows).unwrap())
    }

    fn moment(text: &str) -> Moment {
        Moment(text.parse().unwrap())
    }

    #[test]
    fn a_saturday_night_window_runs_into_sunday_and_through_both_clock_changes() {
        let window = json!([{"days": ["Sat"], "start": "22:00", "duration": "6h", "timeZone": "America/Chicago"}]);
        let windows = parse(window).unwrap();
        let (from, until) =
            (|time| Opening::From(moment(time)), |time| Opening::Until(moment(time)));
        for (now, expected) in [
            ("2026-01-10T01:00-06", from("2026-01-10T22:00-06")),
            ("2026-01-10T22:00-06", until("2026-01-11T04:00-06")),
            ("2026-01-10T23:00-06", until("2026-01-11T04:00-06")),
            ("2026-01-11T01:00-06", until("2026-01-11T04:00-06")),
            ("2026-01-11T04:00-06", from("2026-01-17T22:00-06")),
            // The clocks go forward.
            ("2026-03-07T01:00-06", from("2026-03-07T22:00-06")),
            ("2026-03-07T23:00-06", until("2026-03-08T05:00-05")),
            ("2026-03-08T01:00-06", until("2026-03-08T05:00-05")),
            ("2026-03-08T05:00-05", from("2026-03-14T22:00-05")),
            // The clocks go back, and 01:00 comes twice.
            ("2026-10-31T01:00-05", from("2026-10-31T22:00-05")),
            ("2026-11-01T01:00-05", until("2026-11-01T03:00-06")),
            ("2026-11-01T01:00-06", until("2026-11-01T03:00-06")),
            ("2026-11-01T03:00-06", from("2026-11-07T22:00-06")),
        ] {
            assert_eq!(windows.at(moment(now)), expected, "at {now}");
        }
    }

    #[test]
    fn a_start_that_is_skipped_or_repeated_opens_once() {
        let at = |start, now| {
            let window =
                json!([{"start": start, "duration": "20m", "timeZone": "America/Chicago"}]);
            parse(window).unwrap().at(moment(now))
        };
        assert_eq!(at("2:30", "2026-03-08T01:00-06"), Opening::From(moment("2026-03-08T03:30-05")));
        assert_eq!(at("1:30", "2026-11-01T01:35-06"), Opening::From(moment("2026-11-02T01:30-06")));
    }

    #[test]
    fn windows_that_touch_are_one() {
        let day = |days| json!({"days": days, "start": "00:00", "duration": "1d"});
        let now = moment("2026-01-10T12:00Z");
        let weekend = parse(json!([day(json!(["sunday"])), day(json!(["SAT"]))])).unwrap();
        assert_eq!(weekend.at(now), Opening::Until(moment("2026-01-12T00:00Z")));
        assert_eq!(parse(json!([day(json!([]))])).unwrap().at(now), Opening::Always);
        assert_eq!(Windows::default().at(now), Opening::Always);
    }

    #[test]
    fn a_bad_window_is_named() {
        for (key, value) in [
            ("timeZone", json!("Mars/Base")),
            ("start", json!("24:00")),
            ("days", json!(["S"])),
            ("duration", json!("8d")),
        ] {
            let mut window = json!({"start": "22:00", "duration": "1h"});
            window[key] = value;
            assert!(parse(json!([window])).unwrap_err().starts_with("spec.windows[0]: "), "{key}");
        }
    }
}
