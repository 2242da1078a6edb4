//! The format `ib_write_bw`: perftest's bandwidth table. A script may print several, for one port
//! or for many.

use super::arguments::{self, is_device_name};
use super::distinct::only;
use super::finished::Finished;
use crate::model::argv::Argv;
use crate::selftest::result::{Outcome, TestResult};

/// perftest's `MB/sec` is the same unit, under its older label.
const GBITS_IN_A_MIB: f64 = 8.0 * 1024.0 * 1024.0 / 1e9;

pub fn judge(
    name: &str,
    command: &Argv,
    at_least: Option<f64>,
    run: &Finished<'_>,
) -> Vec<TestResult> {
    let devices = arguments::values(command, &["-d", "--ib-dev"]);
    let given_device = only(devices).filter(|device| is_device_name(device));
    // The output does not say which port of the device was used.
    let port = only(arguments::values(command, &["-i", "--ib-port"]));
    let port = port.and_then(|number| number.parse::<u8>().ok()).unwrap_or(1);
    let result = |device: Option<&str>, outcome, message| {
        let result = TestResult::new(name, outcome, message);
        match device.or(given_device) {
            Some(device) if port == 1 => result.on(device),
            Some(device) => result.on(format!("{device}/{port}")),
            None => result,
        }
    };

    let tables = read_tables(run);
    let mut results = Vec::new();
    for table in &tables {
        results.push(match table.gbits() {
            Some(gbits) => {
                let (outcome, message) = verdict(gbits, at_least);
                result(table.device, outcome, message).measuring(gbits, "Gb/s")
            }
            None => result(table.device, Outcome::Unknown, run.lacks("a whole bandwidth table")),
        });
    }
    if let Some(fault) = run.all_lines().find_map(fault) {
        let unfinished = tables.iter().filter(|table| table.gbits().is_none());
        let device = only(unfinished.map(|table| table.device)).flatten();
        results.push(result(device, Outcome::Failed, fault));
    }
    results
}

fn verdict(gbits: f64, at_least: Option<f64>) -> (Outcome, String) {
    let measured = format!("RDMA writes average {gbits:.2} Gb/s");
    match at_least {
        Some(limit) if gbits < limit => {
            (Outcome::Failed, format!("{measured}, below the required {limit} Gb/s"))
        }
        None if gbits == 0.0 => (Outcome::Unknown, format!("{measured}, so nothing was measured")),
        _ => (Outcome::Passed, measured),
    }
}

/// The fault that a line reports. perftest's other errors come from setting the test up.
fn fault(line: &str) -> Option<String> {
    if line.starts_with("Failed status") {
        return Some(format!("an RDMA write completed with an error ({line})"));
    }
    let is_down = line.starts_with("Port number") && line.ends_with("state is Down");
    is_down.then(|| format!("the port is down ({line})"))
}

/// The output of one process.
#[derive(Default)]
struct Table<'a> {
    device: Option<&'a str>,
    /// What turns the table's unit into Gb/s, once its heading has come.
    scale: Option<f64>,
    /// The average of the last row, which has the largest size.
    average: Option<f64>,
    /// A line of dashes came before the heading, and none has come after the rows.
    is_open: bool,
}

impl Table<'_> {
    fn takes_rows(&self) -> bool {
        self.scale.is_some() && (self.is_open || self.average.is_none())
    }

    fn gbits(&self) -> Option<f64> {
        if self.is_open { None } else { Some(self.average? * self.scale?) }
    }
}

/// Gives at least one table, which may be empty.
fn read_tables<'a>(run: &Finished<'a>) -> Vec<Table<'a>> {
    let mut tables = Vec::new();
    let mut table = Table::default();
    let mut follows_dashes = false;
    for line in run.whole_lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let is_dashes = line.starts_with("-----");
        match words.as_slice() {
            [.., "Device", ":", device] if is_device_name(device) => {
                let previous = std::mem::take(&mut table);
                if previous.device.is_some() || previous.scale.is_some() {
                    tables.push(previous);
                }
                table.device = Some(device);
            }
            // `--report-both` adds a table for each direction after the one with their sum.
            ["#bytes", "#iterations", ..] if table.scale.is_none() => {
                table.scale = words.iter().find_map(|word| scale(word));
                table.is_open = follows_dashes;
            }
            [bytes, _, _, average, _, ..] if bytes.parse::<u64>().is_ok() && table.takes_rows() => {
                table.average = average.parse().ok().filter(|n: &f64| (0.0..1e9).contains(n));
            }
            _ if is_dashes => table.is_open = false,
            _ => {}
        }
        follows_dashes = is_dashes;
    }
    tables.push(table);
    tables
}

fn scale(title: &str) -> Option<f64> {
    match title {
        "average[Gb/sec]" => Some(1.0),
        "average[MiB/sec]" | "average[MB/sec]" => Some(GBITS_IN_A_MIB),
        _ => None,
    }
}
