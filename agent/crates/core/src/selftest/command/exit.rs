//! The format `exit`: any program that answers like a custom check.

use super::arguments::is_device_name;
use super::finished::Finished;
use crate::health::custom;
use crate::health::pci::PciAddress;
use crate::model::finding::Action;
use crate::selftest::result::{Outcome, TestResult};
use crate::selftest::subject::TestedGpu;

pub fn judge(name: &str, code: i32, run: &Finished<'_>, gpus: &[TestedGpu]) -> Vec<TestResult> {
    let output = if run.stdout.trim().is_empty() { run.stderr } else { run.stdout };
    let (outcome, message) = match custom::outcome(Some(code), output, Action::Inspect) {
        custom::Outcome::Passed => {
            return vec![TestResult::new(name, Outcome::Passed, "the command exited with 0")];
        }
        custom::Outcome::Failed { message, .. } => (Outcome::Failed, message),
        custom::Outcome::Unknown(message) => (Outcome::Unknown, message),
    };
    let on_devices: Vec<_> = (run.all_lines().filter_map(|line| device_line(line, gpus)))
        .map(|(device, message)| TestResult::new(name, outcome, message).on(device))
        .collect();
    if on_devices.is_empty() { vec![TestResult::new(name, outcome, message)] } else { on_devices }
}

/// Reads `device=NAME MESSAGE`.
fn device_line<'a>(line: &'a str, gpus: &[TestedGpu]) -> Option<(String, &'a str)> {
    let (device, message) = line.strip_prefix("device=")?.split_once(char::is_whitespace)?;
    Some((canonical_name(device, gpus)?, message))
}

/// The name that findings use for `device`, which is its PCI address if that is known.
fn canonical_name(device: &str, gpus: &[TestedGpu]) -> Option<String> {
    let is_named =
        |gpu: &&TestedGpu| gpu.uuid.as_deref() == Some(device) || device.parse() == Ok(gpu.index);
    match gpus.iter().find(is_named).map(|gpu| gpu.pci).or(device.parse::<PciAddress>().ok()) {
        Some(address) => Some(address.to_string()),
        None => is_device_name(device).then(|| device.to_owned()),
    }
}
