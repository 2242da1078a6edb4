//! Text for people: safe to print, and short to read.

use std::fmt::Display;
use std::time::Duration;

/// Whether it could move a cursor, start a new line or reorder one.
pub fn steers_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out whatever [steers a terminal](steers_a_terminal).
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_a_terminal(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Like [`printable`], but keeps lines and tabs. A carriage return becomes a line end.
pub fn printable_lines(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']);
    join(lines.map(|line| join(line.split('\t').map(printable), "\t")), "\n")
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// `a, b, c and 4 more`.
pub fn first_few(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    match items.len().saturating_sub(most) {
        0 => join(items, ", "),
        rest => format!("{} and {rest} more", join(items.take(most), ", ")),
    }
}

/// A short name for `text` that changes whenever it does.
pub fn digest(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    join(digest.as_ref().iter().take(12).map(|byte| format!("{byte:02x}")), "")
}

/// `1 GPU`, `2 GPUs`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A duration in its two largest units.
pub fn brief(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, large_unit, small, small_unit) = match seconds {
        0 if !duration.is_zero() => return format!("{}ms", duration.as_millis()),
        0..60 => return format!("{seconds}s"),
        60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => (seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => (seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    };
    match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    }
}

/// `; did you mean ...?` for the candidate that `typed` is most likely a slip for, else the choices.
pub fn suggestion(typed: &str, candidates: &[&str]) -> String {
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    let nearest = candidates.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(name) if likeness(name) > 0.75 => format!("; did you mean `{name}`?"),
        Some(_) => format!("; expected one of {}", join(candidates, ", ")),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_accents_are_not() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
        assert_eq!(printable_lines("a\tb\r\n1%\r2%\x07\n"), "a\tb\n1%\n2%\\u{7}\n");
    }

    #[test]
    fn durations_keep_two_units() {
        let shown = [0, 250, 59_000, 60_000, 3_725_000, 90_000_000]
            .map(|millis| brief(Duration::from_millis(millis)));
        assert_eq!(shown, ["0s", "250ms", "59s", "1m", "1h 2m", "1d 1h"]);
    }
}
