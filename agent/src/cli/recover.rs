//! The commands that get maintenance moving again: `agent retry`, `agent abort` and
//! `agent reset-journal`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::names::Name;
use nodekeeper_node::engine::handle::{Accepted, Command};

use super::author::Reason;
use super::client::{Agent, UNEXPECTED_RESPONSE};
use super::output::Output;
use super::progress;
use super::terminal::plain;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    output: Output,
}

#[derive(serde::Serialize)]
struct Report {
    rollout: Option<Name>,
    /// Where the old journal went.
    folder: Option<PathBuf>,
    message: String,
}

pub fn retry(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    send(config, Command::Retry, arguments)
}

pub fn abort(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    send(config, Command::Abort, arguments)
}

pub fn reset_journal(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    send(config, Command::ResetJournal, arguments)
}

fn send(config: &Config, command: Command, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let output = arguments.output;
    Agent::with(config, async |agent| {
        let (accepted, seen) = agent.command(command, arguments.reason.author()).await?;
        // With no daemon, nothing else would run the retried job, so this command does.
        if let (Accepted::Retried { revision, .. }, Agent::InProcess(_)) = (&accepted, agent) {
            return progress::follow(config, agent, &[*revision], seen, output).await;
        }
        output.print(&report(accepted)?, |report| format!("{}\n", plain(&report.message)))?;
        Ok(ExitCode::SUCCESS)
    })
}

fn report(accepted: Accepted) -> anyhow::Result<Report> {
    let about = |rollout: Name, what: &str| Report {
        message: format!("{rollout}: {what}"),
        rollout: Some(rollout),
        folder: None,
    };
    Ok(match accepted {
        Accepted::Retried { rollout, .. } => {
            about(rollout, "retrying; follow it with `agent status --watch`")
        }
        Accepted::Aborted { rollout, dropped } => {
            let what = if JobKind::of(&rollout).is_self_test() {
                "called off"
            } else if JobKind::of(&rollout).is_requested_by_node() {
                "aborted; go on with `agent retry`. To put such jobs off, use `agent hold`"
            } else if dropped {
                "dropped; it had taken no slot"
            } else {
                "aborted; go on with `agent retry`, or apply a corrected Rollout"
            };
            about(rollout, what)
        }
        Accepted::SetAside(folder) => Report {
            message: format!(
                "the old journal is in {}; no package counts as installed now. A quarantine comes back only from a cluster or from Slurm, so check `agent status`",
                folder.display()
            ),
            rollout: None,
            folder: Some(folder),
        },
        Accepted::Planned(_) | Accepted::Noted { .. } => bail!(UNEXPECTED_RESPONSE),
    })
}
