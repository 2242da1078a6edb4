//! `agent retry`, `agent abort` and `agent reset-journal`

use std::process::ExitCode;

use anyhow::bail;
use nodekeeper_core::model::job_kind::JobKind;
use nodekeeper_core::model::names::Name;
use nodekeeper_node::engine::handle::{Accepted, Command};

use super::client::{Agent, MISMATCH};
use super::output::Output;
use super::progress;
use super::terminal::plain;
use crate::config::Config;

#[derive(serde::Serialize)]
struct Report {
    rollout: Option<Name>,
    /// Where the old journal went.
    folder: Option<std::path::PathBuf>,
    message: String,
}

pub fn retry(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    steer(config, Command::Retry, output)
}

pub fn abort(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    steer(config, Command::Abort, output)
}

pub fn reset_journal(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    steer(config, Command::ResetJournal, output)
}

fn steer(config: &Config, command: Command, output: Output) -> anyhow::Result<ExitCode> {
    Agent::with(config, async |agent| {
        let (accepted, seen) = agent.command(command).await?;
        let message = match &accepted {
            // With no daemon, nobody else would do the work.
            Accepted::Retried { revision, .. } if matches!(agent, Agent::InProcess(_)) => {
                return progress::follow(config, agent, &[*revision], seen, output).await;
            }
            Accepted::Retried { rollout, .. } => {
                format!("{rollout}: retrying; follow it with `agent status --watch`")
            }
            Accepted::Aborted { rollout, .. } if JobKind::of(rollout).is_requested_by_node() => {
                format!(
                    "{rollout}: aborted; go on with `agent retry`. To put such jobs off, use `agent hold`"
                )
            }
            Accepted::Aborted { rollout, dropped: true } => {
                format!("{rollout}: dropped; it had taken no slot")
            }
            Accepted::Aborted { rollout, dropped: false } => {
                format!(
                    "{rollout}: aborted; go on with `agent retry`, or apply a corrected Rollout"
                )
            }
            Accepted::SetAside(folder) => {
                format!(
                    "the old journal is in {}; no package counts as installed now",
                    folder.display()
                )
            }
            Accepted::Planned(_) | Accepted::Noted { .. } => bail!(MISMATCH),
        };
        let (rollout, folder) = match accepted {
            Accepted::Retried { rollout, .. } | Accepted::Aborted { rollout, .. } => {
                (Some(rollout), None)
            }
            Accepted::SetAside(folder) => (None, Some(folder)),
            Accepted::Planned(_) | Accepted::Noted { .. } => (None, None),
        };
        output.print(&Report { rollout, folder, message }, |it| {
            format!("{}\n", plain(&it.message))
        })?;
        Ok(ExitCode::SUCCESS)
    })
}
