//! A site's own checks: commands with node-problem-detector's exit codes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Deserializer, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{Action, Finding};
use crate::document::{Period, or_default};
use crate::host::{Argv, Host};
use crate::package::Name;
use crate::text::brief;

const MESSAGE_BYTES: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::unsafe_derive_deserialize, reason = "the `unsafe` is inside `select!`")]
pub struct Check {
    pub name: Name,
    command: Argv,
    #[serde(default = "default_interval")]
    pub interval: Period,
    #[serde(default = "default_timeout")]
    timeout: Period,
    /// What a failure calls for.
    #[serde(default = "default_action")]
    action: Action,
}

const fn default_interval() -> Period {
    Period::minutes(1)
}

const fn default_timeout() -> Period {
    Period::seconds(10)
}

const fn default_action() -> Action {
    Action::Inspect
}

pub fn distinct<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Check>, D::Error> {
    let checks: Vec<Check> = or_default(from)?;
    let mut names = BTreeSet::new();
    match checks.iter().find(|check| !names.insert(check.name.clone())) {
        Some(twice) => {
            Err(serde::de::Error::custom(format!("two custom checks are named `{}`", twice.name)))
        }
        None => Ok(checks),
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed { message: String, action: Action },
    Unknown(String),
}

pub fn findings(outcomes: &BTreeMap<String, Outcome>) -> impl Iterator<Item = Finding> {
    outcomes.iter().filter_map(|(name, outcome)| match outcome {
        Outcome::Passed => None,
        Outcome::Failed { message, action } => {
            Some(Finding::fatal(&format!("custom.{name}"), *action, message))
        }
        Outcome::Unknown(message) => Some(Finding::unknown(&format!("custom.{name}"), message)),
    })
}

/// Kills the whole process group, if it is dropped before its leader has been reaped.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id() {
            let _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

impl Check {
    pub async fn run(&self, host: &Host) -> Outcome {
        let (code, said) = match timeout(self.timeout.get(), self.execute(host)).await {
            Ok(Ok(ending)) => ending,
            Ok(Err(error)) => return Outcome::Unknown(format!("the command did not run: {error}")),
            Err(_) => {
                return Outcome::Unknown(format!(
                    "the command timed out after {}",
                    brief(self.timeout.get())
                ));
            }
        };
        let ending = || {
            code.map_or_else(
                || "the command was killed".into(),
                |code| format!("the command exited with {code}"),
            )
        };
        let message = said
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty())
            .map_or_else(ending, String::from);
        match code {
            Some(0) => Outcome::Passed,
            Some(1) => Outcome::Failed { message, action: self.action },
            _ => Outcome::Unknown(message),
        }
    }

    /// Returns the exit code, and the start of the output.
    async fn execute(&self, host: &Host) -> io::Result<(Option<i32>, String)> {
        let (program, arguments) =
            self.command.words().split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = host.command(program);
        command.args(arguments).process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut group = Group(Command::from(command).spawn()?);
        let mut stdout = group.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut said = Vec::new();
        let mut reading = Box::pin(async {
            let mut buffer = [0; 4096];
            while let Ok(size @ 1..) = stdout.read(&mut buffer).await {
                said.extend(buffer.iter().take(size.min(MESSAGE_BYTES - said.len())));
            }
        });
        let status = tokio::select! {
            () = &mut reading => group.0.wait().await?,
            // Something that it left running may keep the pipe open.
            status = group.0.wait() => {
                drop(timeout(Duration::from_millis(100), &mut reading).await);
                status?
            }
        };
        drop(reading);
        Ok((status.code(), String::from_utf8_lossy(&said).into_owned()))
    }
}
