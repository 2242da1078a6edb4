//! Tells DCGM's errors that blame the hardware from those that say that a test could not run.
//!
//! DCGM reports both as `Fail`, and its severities do not separate them: another process on the
//! GPU has the severity of a failed row remap, and a narrow PCIe link that of a missing file.

use super::report::{Entry, Error, Status};
use crate::selftest::command::cuda;

const ISOLATE: u32 = 2;
const RESET: u32 = 6;

/// The tests under `Deployment` in 3.x that look at the hardware.
const HARDWARE_DEPLOYMENT_TESTS: [&str; 2] = ["Page Retirement/Row Remap", "Inforom"];

/// Parts of the messages about a test that could not run, for the versions that give no error id.
const SET_UP_MESSAGES: [&str; 10] = [
    "Error using CUDA API",
    "Couldn't allocate",
    "out of memory",
    "busy or unavailable",
    "Cannot open library",
    "failed to create a CUDA context",
    "Error using DCGM API",
    "internal error during the test",
    "API call",
    "aborted",
];

pub fn is_fault(entry: &Entry) -> bool {
    let mut errors = entry.errors.iter();
    match entry.status {
        Status::Fail if entry.errors.is_empty() => tests_hardware(entry),
        Status::Fail => errors.any(|error| blames_hardware(entry, error)),
        _ => errors.any(|error| error.severity == Some(ISOLATE) && blames_hardware(entry, error)),
    }
}

fn tests_hardware(entry: &Entry) -> bool {
    !entry.is_deployment || HARDWARE_DEPLOYMENT_TESTS.contains(&entry.test.as_str())
}

/// The ids are those of `dcgmError_t` in DCGM 4.6.
#[expect(clippy::match_same_arms, reason = "the ids are grouped by what they mean")]
fn blames_hardware(entry: &Entry, error: &Error) -> bool {
    if cuda::is_hardware_error(&error.message) {
        return true;
    }
    match error.id {
        None | Some(0) => {
            let is_set_up = SET_UP_MESSAGES.iter().any(|part| error.message.contains(part));
            tests_hardware(entry) && !is_set_up
        }
        // Another process has the GPU or its memory.
        Some(25 | 56 | 66 | 73) => false,
        // Files, libraries, permissions and the environment.
        Some(18 | 20 | 22..=24 | 28 | 59 | 89 | 90 | 96 | 124) => false,
        // A setting or a model of GPU that the test does not support.
        Some(29 | 48 | 55 | 60 | 61 | 68 | 72 | 74..=78 | 82 | 117) => false,
        // The fabric manager or IMEX, which are services, and NCCL, which fails for many reasons.
        Some(108 | 112 | 122 | 123 | 129) => false,
        // A call to CUDA, NVML or the host engine failed.
        Some(11 | 19 | 26 | 27 | 32 | 37 | 49 | 51 | 53 | 54 | 64 | 65 | 67) => false,
        // The diagnostic itself broke, or was stopped.
        Some(1 | 2 | 21 | 44 | 47 | 69 | 91..=94 | 97 | 130) => false,
        Some(..=132) => true,
        Some(_) => matches!(error.severity, Some(ISOLATE | RESET)),
    }
}
