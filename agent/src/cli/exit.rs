//! The program's exit codes. Scripts depend on them: see `docs/reference/commands.md`.

use std::process::ExitCode;

use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::model::document::BadFile;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::selftest::result::Outcome;

/// `EX_USAGE` of sysexits.h.
pub const BAD_INPUT: u8 = 64;

pub fn for_verdict(verdict: Verdict) -> ExitCode {
    ExitCode::from(match verdict {
        Verdict::Ready => 0,
        Verdict::NotReady => 1,
        Verdict::Unknown => 2,
    })
}

pub fn for_self_test(outcome: Outcome) -> ExitCode {
    for_verdict(match outcome {
        Outcome::Passed => Verdict::Ready,
        Outcome::Failed => Verdict::NotReady,
        Outcome::Unknown => Verdict::Unknown,
    })
}

pub fn is_bad_input(error: &anyhow::Error) -> bool {
    error.is::<BadFile>() || matches!(error.downcast_ref(), Some(CommandError::Usage(_)))
}

pub fn for_error(error: &anyhow::Error) -> ExitCode {
    if is_bad_input(error) { BAD_INPUT.into() } else { ExitCode::FAILURE }
}

/// The code that a shell reports for a process that `signal` killed.
pub fn for_signal(signal: i32) -> ExitCode {
    u8::try_from(128 + signal).unwrap_or(u8::MAX).into()
}
