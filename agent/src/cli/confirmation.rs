//! Sends a command that the agent only records, and says that it has.

use std::process::ExitCode;

use anyhow::bail;
use nodekeeper_core::model::author::Author;
use nodekeeper_node::engine::handle::{Accepted, Command};

use super::client::{Agent, UNEXPECTED_RESPONSE};
use super::output::Output;
use super::slurm_check::{self, Daemon};
use crate::config::Config;

/// What to print once the agent has recorded a command.
pub struct Confirmation {
    pub message: String,
    /// Completes "the job of ROLLOUT ...", which is added if a job is under way.
    pub of_running_job: Option<&'static str>,
}

pub fn send(
    config: &Config,
    command: Command,
    author: Author,
    Confirmation { message, of_running_job }: Confirmation,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let concerns_slurm =
        config.slurm.is_some() && matches!(command, Command::Quarantine | Command::Release { .. });
    Agent::with(config, async |agent| {
        let (Accepted::Noted { under_way }, _) = agent.command(command, author).await? else {
            bail!(UNEXPECTED_RESPONSE)
        };
        match (under_way, of_running_job) {
            (Some(job), Some(remark)) => {
                output.say(&format!("{message}; the job of {job} {remark}"))?;
            }
            _ => output.say(&message)?,
        }
        // With no daemon, nothing else would drain or resume the node.
        if concerns_slurm && let Agent::InProcess(running) = agent {
            slurm_check::tell_slurm(config, &running.probed_health().await, Daemon::Absent).await?;
        }
        Ok(ExitCode::SUCCESS)
    })
}
