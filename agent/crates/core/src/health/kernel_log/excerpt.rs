//! The lines of the kernel log that a vendor would want to see, chosen in bounded memory.
//!
//! Each kind of line has room of its own, so that a storm of one kind cannot push out another.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{LoggedError, Message};
use super::parse::{self, Record};
use crate::health::settings::HealthSettings;
use crate::model::finding::Severity;
use crate::text::truncated;

const LINES_BEFORE: usize = 20;
const LINES_AFTER: usize = 40;
/// How many of the first lines of one error are kept.
const REPEATS: usize = 3;
const MAX_TEXT_BYTES: usize = 1024;
/// About what a line takes besides its text, both in memory and as JSON.
const LINE_OVERHEAD: usize = 64;

/// How the lines of the drivers for GPUs, adapters, PCIe, memory and drives begin.
const DRIVERS: [&str; 10] =
    ["NVRM", "nvidia", "amdgpu", "[drm", "mlx5", "infiniband", "pcieport", "EDAC", "mce:", "nvme"];

/// How the lines begin that quote the arguments of the kernel or of a program. Those may be secret.
const QUOTING_ARGUMENTS: [&str; 8] = [
    "Command line:",
    "Kernel command line:",
    "Unknown kernel command line parameters",
    "Malformed early option",
    "Booting kernel:",
    "  with arguments:",
    "  with environment:",
    "audit:",
];
/// The kernel lists the arguments and the environment of init one to a line, with this indent.
const ARGUMENT_INDENT: &str = "    ";

/// One record, as the kernel wrote it. Evidence stores this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub sequence: u64,
    /// Since boot.
    pub micros: u64,
    pub text: String,
}

impl Line {
    /// Whether a driver of the hardware wrote it, or a rule matches it.
    pub fn is_about_hardware(&self) -> bool {
        starts_with_any(&self.text, &DRIVERS) || parse::message(&self.text).is_some()
    }
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

pub struct Excerpt {
    fatal_errors: FirstErrors,
    other_errors: FirstErrors,
    /// The lines before and after the first of each fatal error.
    neighbours: Pool,
    /// The latest lines that a driver wrote or that a rule matches.
    of_drivers: Pool,
    latest: Pool,
    /// How many of the next lines are neighbours.
    neighbours_due: usize,
    /// The last line quoted arguments, and the list may go on.
    is_in_arguments: bool,
    /// Numbers the lines. A log that is a plain file may use a sequence number twice.
    count: u64,
}

impl Excerpt {
    /// Holds up to 96 KiB, and a third of that while no error is logged.
    pub fn for_daemon() -> Self {
        Self::with_unit(8 << 10)
    }

    /// Has room for the whole log of most machines.
    pub fn for_report() -> Self {
        Self::with_unit(1 << 20)
    }

    fn with_unit(bytes: usize) -> Self {
        Self {
            fatal_errors: FirstErrors::new(3 * bytes),
            other_errors: FirstErrors::new(bytes),
            neighbours: Pool::new(4 * bytes),
            of_drivers: Pool::new(3 * bytes),
            latest: Pool::new(bytes),
            neighbours_due: 0,
            is_in_arguments: false,
            count: 0,
        }
    }

    /// Takes in the next record. `message` is what it says about the node.
    pub fn push(&mut self, record: &Record, message: Option<&Message>, settings: &HealthSettings) {
        let &Record { sequence, micros, text, .. } = record;
        self.is_in_arguments = starts_with_any(text, &QUOTING_ARGUMENTS)
            || (self.is_in_arguments && text.starts_with(ARGUMENT_INDENT));
        if self.is_in_arguments {
            return;
        }
        let kept = truncated(text, MAX_TEXT_BYTES);
        self.count += 1;
        let line = Arc::new(Line { sequence, micros, text: kept.to_owned() });
        let entry = Entry { number: self.count, line };

        if self.neighbours_due > 0 {
            self.neighbours_due -= 1;
            self.neighbours.add_if_room(&entry);
        }
        if let Some(Message::Error(error)) = message {
            if error.impact(settings).class.severity() != Severity::Fatal {
                self.other_errors.add(error, &entry);
            } else if self.fatal_errors.add(error, &entry) {
                self.keep_neighbours();
            }
        }
        if message.is_some() || starts_with_any(text, &DRIVERS) {
            self.of_drivers.add_evicting(&entry);
        }
        self.latest.add_evicting(&entry);
    }

    fn keep_neighbours(&mut self) {
        let kept_through = self.neighbours.entries.back().map(|entry| entry.number);
        for entry in self.latest.entries.iter().rev().take(LINES_BEFORE).rev() {
            if Some(entry.number) > kept_through {
                self.neighbours.add_if_room(entry);
            }
        }
        self.neighbours_due = LINES_AFTER;
    }

    /// In the order of the log.
    pub fn lines(&self) -> Vec<Line> {
        let Self { fatal_errors, other_errors, neighbours, of_drivers, latest, .. } = self;
        let pools = [&fatal_errors.pool, &other_errors.pool, neighbours, of_drivers, latest];
        let entries = pools.into_iter().flat_map(|pool| &pool.entries);
        let lines: BTreeMap<_, _> = entries.map(|entry| (entry.number, &*entry.line)).collect();
        lines.into_values().cloned().collect()
    }
}

#[derive(Clone)]
struct Entry {
    number: u64,
    line: Arc<Line>,
}

impl Entry {
    fn bytes(&self) -> usize {
        self.line.text.len() + LINE_OVERHEAD
    }
}

struct Pool {
    entries: VecDeque<Entry>,
    free_bytes: usize,
}

impl Pool {
    fn new(free_bytes: usize) -> Self {
        Self { entries: VecDeque::new(), free_bytes }
    }

    /// Returns whether there was room.
    fn add_if_room(&mut self, entry: &Entry) -> bool {
        let Some(left) = self.free_bytes.checked_sub(entry.bytes()) else { return false };
        self.free_bytes = left;
        self.entries.push_back(entry.clone());
        true
    }

    fn add_evicting(&mut self, entry: &Entry) {
        while !self.add_if_room(entry)
            && let Some(oldest) = self.entries.pop_front()
        {
            self.free_bytes += oldest.bytes();
        }
    }
}

/// The first few lines of each error.
struct FirstErrors {
    pool: Pool,
    /// How many lines each error has in `pool`, which bounds this too.
    counts: Vec<(LoggedError, usize)>,
}

impl FirstErrors {
    fn new(bytes: usize) -> Self {
        Self { pool: Pool::new(bytes), counts: Vec::new() }
    }

    /// Returns whether the line was kept as the first of its error.
    fn add(&mut self, error: &LoggedError, entry: &Entry) -> bool {
        if let Some((_, count)) = self.counts.iter_mut().find(|(known, _)| known == error) {
            if *count < REPEATS && self.pool.add_if_room(entry) {
                *count += 1;
            }
            return false;
        }
        let is_kept = self.pool.add_if_room(entry);
        if is_kept {
            self.counts.push((error.clone(), 1));
        }
        is_kept
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    fn xid(bus: usize, code: usize) -> String {
        format!("NVRM: Xid (PCI:0000:{bus:02x}:00): {code}, pid=7, name=python")
    }

    fn excerpt_of(log: impl IntoIterator<Item = String>) -> Vec<String> {
        let (mut excerpt, settings) = (Excerpt::for_daemon(), HealthSettings::default());
        for (sequence, text) in (1..).zip(log) {
            let record = Record { sequence, micros: 0, is_from_kernel: true, text: &text };
            excerpt.push(&record, parse::message(&text).as_ref(), &settings);
        }
        let lines = excerpt.lines();
        assert!(lines.is_sorted_by(|a, b| a.sequence < b.sequence));
        lines.into_iter().map(|line| line.text).collect()
    }

    fn noise(name: &str) -> impl Iterator<Item = String> {
        (1..=2000).map(move |number| format!("{name} {number}"))
    }

    #[test]
    fn a_fatal_error_and_its_neighbours_outlast_storms_on_both_sides() {
        let job_errors = || (0..2000).map(|bus| xid(bus % 256, 13));
        let log = job_errors().chain(noise("before")).chain([xid(1, 79)]).chain(noise("after"));
        let kept = excerpt_of(log.chain(repeat_n(xid(2, 48), 2000)).chain(job_errors()));
        let fault = kept.iter().position(|line| *line == xid(1, 79)).unwrap();
        assert_eq!(kept[fault - LINES_BEFORE], "before 1981");
        assert_eq!(kept[fault + LINES_AFTER], "after 40");
        assert_eq!(kept[fault + LINES_AFTER + 1], "after 1981");
        assert!(kept.contains(&xid(2, 48)));
    }

    #[test]
    fn a_drivers_line_that_no_rule_matches_outlasts_other_lines() {
        let line = "NVRM: GPU0 _kgspLogXid119: GSP Timeout".to_owned();
        assert_eq!(parse::message(&line), None);
        let kept = excerpt_of(noise("before").chain([line.clone()]).chain(noise("after")));
        assert_eq!(kept[0], line);
        assert_eq!(kept.last().unwrap(), "after 2000");
    }

    #[test]
    fn the_size_is_bounded_whatever_is_logged() {
        let long = |number: usize| xid(number % 256, number % 170) + &"é".repeat(number % 900);
        let kept = excerpt_of((0..5000).map(long));
        assert!(kept.iter().map(|text| text.len() + LINE_OVERHEAD).sum::<usize>() <= 96 << 10);
    }

    #[test]
    fn lines_that_quote_arguments_are_left_out() {
        let log = [
            "Kernel command line: ro token=a",
            "Run /init as init process",
            "  with environment:",
            "    HOME=/",
            "    token=a",
            "audit: type=1327 proctitle=6375726C",
            "Call Trace:",
            "    a frame",
        ];
        assert_eq!(excerpt_of(log.map(String::from)), [log[1], log[6], log[7]]);
    }
}
