//! The format `nccl`: the table that `all_reduce_perf` and the other programs of nccl-tests print.

use super::cuda;
use super::distinct::only;
use super::finished::Finished;
use crate::health::pci::PciAddress;
use crate::selftest::result::{Outcome, TestResult};
use crate::selftest::subject::TestedGpu;
use crate::text;

/// The columns of a table that has no heading.
const USUAL_HEADING: &str =
    "size count type redop root time algbw busbw #wrong time algbw busbw #wrong";

pub fn judge(
    name: &str,
    at_least: Option<f64>,
    run: &Finished<'_>,
    gpus: &[TestedGpu],
) -> TestResult {
    let report = Report::read(run, gpus);
    let (outcome, message) = report.verdict(at_least, run);
    // A collective cannot tell which of its GPUs is at fault, so the message lists them all.
    let mut result = match report.gpus.as_slice() {
        [_, _, ..] if outcome == Outcome::Failed => {
            let gpus = text::first_few(report.gpus.iter(), 8);
            TestResult::new(name, outcome, format!("{message}, among the GPUs {gpus}"))
        }
        [only] => TestResult::new(name, outcome, message).on(only),
        _ => TestResult::new(name, outcome, message),
    };
    if let Some(measured) = report.measurement() {
        result = result.measuring(measured.bus_bandwidth, "GB/s");
    }
    result
}

#[derive(Default)]
struct Report<'a> {
    gpus: Vec<PciAddress>,
    /// Each size in bytes, with its row unless that is damaged.
    rows: Vec<(u64, Option<Row>)>,
    /// The footer says that some values were wrong.
    has_wrong_values: bool,
    /// The footer says that the average is too far below `NCCL_TESTS_MIN_BW`.
    is_below_own_limit: bool,
    /// The lines that report a failed call or a timeout.
    errors: Vec<&'a str>,
    /// The lines that must still come for the output to be complete.
    awaited: Vec<Footer>,
}

#[derive(Clone, Copy, PartialEq)]
enum Footer {
    OutOfBounds,
    Average,
    Concluded,
}

#[derive(Clone, Copy)]
struct Row {
    size: u64,
    /// In GB/s: the mean of the runs out of place and in place, as in the footer's average.
    bus_bandwidth: f64,
    is_checked: bool,
    wrong_values: f64,
}

impl<'a> Report<'a> {
    fn read(run: &Finished<'a>, gpus: &[TestedGpu]) -> Self {
        let mut report = Self::default();
        let mut heading: Vec<_> = USUAL_HEADING.split(' ').collect();
        for line in run.whole_lines() {
            let Some(comment) = line.strip_prefix('#') else {
                report.read_row(&heading, line);
                continue;
            };
            match comment.split_whitespace().collect::<Vec<_>>().as_slice() {
                words @ ["size", "count", ..] => heading = words.to_vec(),
                words => report.read_comment(words, gpus),
            }
        }
        let errors = ["Test CUDA failure", "Test NCCL failure", "Test timeout"];
        let is_error = |line: &&str| errors.iter().any(|error| line.contains(error));
        report.errors = run.all_lines().filter(is_error).collect();
        report.gpus.sort_unstable();
        report.gpus.dedup();
        report
    }

    /// Lines of `NCCL_DEBUG` come between the rows, and never start with two integers.
    fn read_row(&mut self, heading: &[&str], line: &str) {
        let fields: Vec<_> = line.split_whitespace().collect();
        if let [size, count, ..] = fields.as_slice()
            && let (Ok(size), Ok(_)) = (size.parse(), count.parse::<u64>())
        {
            self.rows.push((size, Row::read(size, heading, &fields)));
            self.expect(Footer::OutOfBounds);
            self.expect(Footer::Average);
        }
    }

    fn read_comment(&mut self, words: &[&str], gpus: &[TestedGpu]) {
        let arrived = match words {
            ["Rank", rest @ ..] => {
                return self.gpus.extend(rest.iter().find_map(|word| gpu_of_rank(word, gpus)));
            }
            ["Collective", "test", "starting:", ..] => return self.expect(Footer::Concluded),
            ["Collective", "test", "concluded:", ..] => Footer::Concluded,
            ["Out", "of", "bounds", "values", ":", "0", "OK"] => Footer::OutOfBounds,
            ["Out", "of", "bounds", "values", ":", _, "FAILED"] => {
                self.has_wrong_values = true;
                Footer::OutOfBounds
            }
            ["Avg", "bus", "bandwidth", ":", _, rest @ ..] => {
                self.is_below_own_limit |= rest == ["FAILED"];
                Footer::Average
            }
            _ => return,
        };
        self.awaited.retain(|footer| *footer != arrived);
    }

    fn expect(&mut self, footer: Footer) {
        if !self.awaited.contains(&footer) {
            self.awaited.push(footer);
        }
    }

    /// The row of the largest size, if the output is complete. Smaller sizes measure latency, and
    /// pull the footer's average down.
    fn measurement(&self) -> Option<Row> {
        if !self.awaited.is_empty() {
            return None;
        }
        self.rows.iter().max_by_key(|(size, _)| size)?.1
    }

    fn verdict(&self, at_least: Option<f64>, run: &Finished<'_>) -> (Outcome, String) {
        let wrong: f64 = self.rows.iter().filter_map(|(_, row)| Some((*row)?.wrong_values)).sum();
        if wrong > 0.0 {
            return (Outcome::Failed, format!("NCCL gave wrong values ({wrong} in all)"));
        }
        if self.has_wrong_values {
            return (Outcome::Failed, "NCCL gave wrong values".to_owned());
        }
        if let Some(error) = self.errors.iter().find(|line| cuda::is_hardware_error(line)) {
            return (Outcome::Failed, format!("a GPU reported a hardware error ({error})"));
        }
        if let Some(error) = self.errors.first() {
            let advice = "run it with NCCL_DEBUG=WARN to see why";
            return (Outcome::Unknown, format!("the test did not finish; {advice} ({error})"));
        }
        match self.measurement() {
            Some(row) => self.bandwidth_verdict(row, at_least),
            None => (Outcome::Unknown, run.lacks("a whole table of nccl-tests")),
        }
    }

    fn bandwidth_verdict(&self, row: Row, at_least: Option<f64>) -> (Outcome, String) {
        let Row { size, bus_bandwidth, is_checked, .. } = row;
        let measured = format!("the bus bandwidth is {bus_bandwidth:.2} GB/s at {size} bytes");
        let (outcome, remark) = match at_least {
            Some(_) if bus_bandwidth == 0.0 => {
                (Outcome::Unknown, "so `atLeast` needs more GPUs or a larger size".to_owned())
            }
            Some(limit) if bus_bandwidth < limit => {
                (Outcome::Failed, format!("below the required {limit} GB/s"))
            }
            _ if self.is_below_own_limit => {
                (Outcome::Failed, "and its average is too far below NCCL_TESTS_MIN_BW".to_owned())
            }
            _ if is_checked => (Outcome::Passed, "and no value was wrong".to_owned()),
            Some(_) => (Outcome::Passed, "and the values were not checked".to_owned()),
            None => (Outcome::Unknown, "but nothing was checked; add `-c 1` or `atLeast`".into()),
        };
        (outcome, format!("{measured}, {remark}"))
    }
}

impl Row {
    fn read(size: u64, heading: &[&str], fields: &[&str]) -> Option<Self> {
        let column = |title: &'static str| {
            heading.iter().zip(fields).filter(move |(of, _)| **of == title).map(|(_, cell)| *cell)
        };
        let bandwidths: Vec<_> = column("busbw").map(number).collect::<Option<_>>()?;
        let [out_of_place, in_place] = bandwidths.as_slice() else { return None };
        // Old builds have `error` for `#wrong`. That is a rounding error, which the footer judges.
        let mut checks = column("#wrong").chain(column("error"));
        Some(Self {
            size,
            bus_bandwidth: out_of_place.midpoint(*in_place),
            is_checked: checks.any(|cell| number(cell).is_some()),
            wrong_values: column("#wrong").filter_map(number).sum(),
        })
    }
}

fn number(cell: &str) -> Option<f64> {
    cell.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

/// Reads a rank's `[0000:1b:00]`. Old builds give only the bus, as `[0x1b]`.
fn gpu_of_rank(word: &str, gpus: &[TestedGpu]) -> Option<PciAddress> {
    let id = word.strip_prefix('[')?.strip_suffix(']')?;
    let Some(bus) = id.strip_prefix("0x") else { return format!("{id}.0").parse().ok() };
    let bus = format!(":{bus}:");
    only(gpus.iter().map(|gpu| gpu.pci).filter(|pci| pci.to_string().contains(&bus)))
}
