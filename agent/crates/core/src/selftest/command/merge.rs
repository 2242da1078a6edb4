//! Reduces a command's results to one for each device, since each failure becomes one finding.

use std::collections::BTreeMap;

use crate::selftest::result::{Outcome, TestResult};
use crate::text;

/// The most characters in a message, which ends up in Slurm's reason and in Kubernetes objects.
pub const MAX_MESSAGE: usize = 500;
/// The most results of one command. A node has fewer devices, so only a broken command has more.
pub const MAX_RESULTS: usize = 128;

/// Keeps the worst outcome of each device, with every distinct message that has that outcome.
pub fn by_device(results: Vec<TestResult>) -> Vec<TestResult> {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for test in results {
        devices.entry(test.device.clone()).or_default().push(test);
    }
    let mut merged: Vec<_> = devices.into_values().filter_map(worst).collect();
    if merged.len() > MAX_RESULTS {
        merged.sort_by_key(|test| test.result);
        merged.truncate(MAX_RESULTS);
    }
    merged
}

fn worst(mut tests: Vec<TestResult>) -> Option<TestResult> {
    let outcome = tests.iter().map(|test| test.result).min()?;
    tests.retain(|test| test.result == outcome);
    let mut tests = tests.into_iter();
    let mut merged = tests.next()?;
    for test in tests {
        // A second pass adds nothing, and a full message has no room.
        let has_room = outcome != Outcome::Passed && merged.message.len() <= MAX_MESSAGE;
        if has_room && !merged.message.contains(&test.message) {
            merged.message = format!("{}; {}", merged.message, test.message);
        }
    }
    merged.message = bounded(&merged.message);
    Some(merged)
}

fn bounded(message: &str) -> String {
    const CUT: &str = "...";
    let printable = text::printable(&text::join(message.split_whitespace(), " "));
    if printable.chars().count() <= MAX_MESSAGE {
        return printable;
    }
    printable.chars().take(MAX_MESSAGE - CUT.len()).chain(CUT.chars()).collect()
}
