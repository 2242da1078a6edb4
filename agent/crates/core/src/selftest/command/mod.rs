//! The entries of `selfTest.commands`, and what a finished one means. Each format has a module
//! that reads its output. The rules here hold for all of them.

mod arguments;
mod cuda;
mod dcgm;
mod distinct;
mod exit;
mod finished;
#[cfg(test)]
mod fuzz;
mod ib_write_bw;
mod merge;
mod nccl;
#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::finished::{Ending, Finished};
use super::result::{Outcome, TestResult};
use super::subject::TestedGpu;
use crate::model::argv::Argv;
use crate::model::names::Name;
use crate::model::period::Period;
use crate::text;

/// One entry of `selfTest.commands`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TestCommand {
    pub name: Name,
    pub command: Argv,
    #[serde(default)]
    pub format: Format,
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// The lowest bandwidth that passes: GB/s of bus bandwidth for `nccl`, Gb/s for `ib_write_bw`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_least: Option<f64>,
}

const fn default_timeout() -> Period {
    Period::minutes(15)
}

/// How a command gives its result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Dcgm,
    Nccl,
    IbWriteBw,
    #[default]
    Exit,
}

impl TestCommand {
    pub fn validate(&self) -> Result<(), String> {
        let name = &self.name;
        match (self.at_least, self.format) {
            (Some(_), Format::Dcgm | Format::Exit) => Err(format!(
                "the self-test command `{name}` has `atLeast`, but its format measures no \
                 bandwidth; remove it, or set `format` to nccl or ib_write_bw"
            )),
            (Some(limit), _) if !(limit.is_finite() && limit > 0.0) => Err(format!(
                "the self-test command `{name}` has `atLeast: {limit}`; give a number above zero"
            )),
            _ => Ok(()),
        }
    }

    /// What a run means. There is at least one result, and at most one for each device.
    pub fn judge(&self, finished: &Finished<'_>, gpus: &[TestedGpu]) -> Vec<TestResult> {
        let program = self.command.program();
        let results = match &finished.ending {
            Ending::NotStarted(reason) => {
                self.unknown(format!("`{program}` could not be started: {reason}"))
            }
            Ending::TimedOut => self.unknown(format!(
                "`{program}` did not finish within {}; raise its `timeout` if it needs longer",
                text::brief(self.timeout.get())
            )),
            Ending::Signalled => {
                self.unknown(finished.explain(&format!("`{program}` was killed by a signal")))
            }
            Ending::Exited(_) if finished.is_truncated && self.format != Format::Exit => self
                .unknown(format!(
                    "`{program}` printed more than can be kept; turn its debug output off"
                )),
            Ending::Exited(code) => self.judge_exited(*code, finished, gpus),
        };
        merge::by_device(results)
    }

    fn judge_exited(&self, code: i32, run: &Finished<'_>, gpus: &[TestedGpu]) -> Vec<TestResult> {
        let Self { name, command, at_least, .. } = self;
        let mut results = match self.format {
            Format::Dcgm => dcgm::judge(name, command, code, run, gpus),
            Format::Nccl => vec![nccl::judge(name, *at_least, run, gpus)],
            Format::IbWriteBw => ib_write_bw::judge(name, command, *at_least, run),
            Format::Exit => exit::judge(name, code, run, gpus),
        };
        // A failure of one device explains the exit code. Without one, no pass can be trusted.
        if code != 0 && results.iter().all(|test| test.result != Outcome::Failed) {
            let program = command.program();
            for test in results.iter_mut().filter(|test| test.result == Outcome::Passed) {
                test.result = Outcome::Unknown;
                test.message =
                    run.explain(&format!("`{program}` printed a pass, but exited with {code}"));
            }
        }
        results
    }

    fn unknown(&self, message: String) -> Vec<TestResult> {
        vec![TestResult::new(&self.name, Outcome::Unknown, message)]
    }
}
