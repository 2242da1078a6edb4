//! Helpers for text: escaping it for a terminal, formatting lists and durations, and matching it.

use std::fmt::Display;
use std::time::Duration;

use sha2::{Digest, Sha256};
use wildcard::WildcardBuilder;

/// Why a build with `--no-default-features` refuses whatever needs a remote server.
pub const NO_REMOTE_FEATURE: &str = "this agent was built without Kubernetes, registries and FleetLock; build it again without `--no-default-features`";

/// Whether printing `c` could move the cursor, start a new line or reorder one.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes each [control character](is_terminal_control), so that text from outside is safe to print.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_terminal_control(c) {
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

/// Lists at most `limit` items: `a, b, c and 4 more`.
pub fn first_few(items: impl ExactSizeIterator<Item = impl Display>, limit: usize) -> String {
    match items.len().saturating_sub(limit) {
        0 => join(items, ", "),
        rest => format!("{} and {rest} more", join(items.take(limit), ", ")),
    }
}

/// The first 96 bits of the SHA-256 of `text`, in hex. Digests are stored, so this must not change.
pub fn digest(text: &str) -> String {
    hex(Sha256::digest(text).into_iter().take(12))
}

pub(crate) fn hex(bytes: impl IntoIterator<Item = u8>) -> String {
    join(bytes.into_iter().map(|byte| format!("{byte:02x}")), "")
}

/// As many whole characters from the start of `text` as fit in `max_bytes`.
pub(crate) fn truncated(text: &str, max_bytes: usize) -> &str {
    text.split_at(text.floor_char_boundary(max_bytes)).0
}

/// A number with its noun: `1 GPU`, `2 GPUs`.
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

/// The end of an error message about a wrong name: `; did you mean ...?` if `typed` looks like a
/// typo of one of the candidates, and otherwise a list of them all.
pub fn suggestion(typed: &str, candidates: &[&str]) -> String {
    let similarity = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    let nearest = candidates.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    match nearest {
        Some(name) if similarity(name) > 0.75 => format!("; did you mean `{name}`?"),
        Some(_) => format!("; expected one of {}", join(candidates, ", ")),
        None => String::new(),
    }
}

/// Whether `pattern` matches the whole of `text`. `*` stands for any text, no other character is
/// special, and case matters.
pub fn matches_glob(pattern: &str, text: &str) -> bool {
    let glob = WildcardBuilder::new(pattern.as_bytes()).without_one_metasymbol().without_escape();
    // Only a bad escape makes a pattern invalid, and escapes are off.
    glob.build().is_ok_and(|glob| glob.is_match(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_matches_any_text_and_nothing_else_is_special() {
        let cases = [
            ("*", "", true),
            ("a.conf", "a.conf", true),
            ("a.conf", "axconf", false),
            ("a.conf", "A.conf", false),
            ("a", "ab", false),
            ("*.conf", "a.conf.old", false),
            ("a*b*a", "aba", true),
            ("ab*ba", "aba", false),
            ("a?", "ab", false),
            ("a?[b]\\", "a?[b]\\", true),
            ("\\*", "\\é", true),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(matches_glob(pattern, text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn control_characters_are_escaped_and_accents_are_not() {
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
