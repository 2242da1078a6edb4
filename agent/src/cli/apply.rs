//! `agent apply`: submits the Rollouts in a file to this node's agent, and follows their jobs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use nodekeeper_core::job::commands::{self, CommandError};
use nodekeeper_core::job::dry_run::DryRun;
use nodekeeper_core::model::rollout::Rollout;
use nodekeeper_core::model::rollout_file::parse_rollouts;
use nodekeeper_core::text::join;
use nodekeeper_node::engine::handle::{Accepted, Command};
use nodekeeper_node::host::{clock, document};
use nodekeeper_node::store;

use super::author::Reason;
use super::client::{self, Agent};
use super::output::Output;
use super::progress;
use super::terminal::{BOLD, DIM, WARY, cell, plain, table};
use crate::config::Config;
use crate::daemon::protocol::WORK_COMES_FROM_THE_CLUSTER;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file with one or more Rollouts, or - for standard input
    #[arg(short, long, alias = "filename", value_name = "FILE")]
    file: PathBuf,
    /// Let it reboot this machine or restart its services
    #[arg(long)]
    allow_interrupt: bool,
    /// Show what would run, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the daemon has recorded the Rollout
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    output: Output,
}

#[derive(serde::Serialize)]
struct Report {
    rollouts: Vec<DryRun>,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let &Arguments { allow_interrupt: may_interrupt, dry_run, no_wait, output, .. } = arguments;
    let source = document::read(&arguments.file)?;
    let folder =
        std::path::absolute(source.folder().join(".")).map_err(|error| source.error(error))?;
    let rollouts = parse_rollouts(&source, &folder)?;
    if config.kubernetes.is_some() {
        bail!(CommandError::Usage(WORK_COMES_FROM_THE_CLUSTER.into()));
    }
    if client::find(&config.paths).is_none() {
        // Plan before starting an agent, so that a dry run or a refusal creates no state folder.
        let plans = plan_without_agent(config, rollouts.clone())?;
        if dry_run {
            return show(plans, output);
        }
        commands::admit(&plans, may_interrupt, true, &config.maintenance)?;
        if no_wait {
            bail!(CommandError::Usage(
                "--no-wait needs a daemon to do the work, and none is running".into()
            ));
        }
    }
    Agent::with(config, async |agent| {
        let command = Command::Apply { rollouts, may_interrupt, dry_run };
        let (Accepted::Planned(plans), seen) =
            agent.command(command, arguments.reason.author()).await?
        else {
            bail!(client::UNEXPECTED_RESPONSE)
        };
        if dry_run || no_wait {
            return show(plans, output);
        }
        progress::say(output, &join(plans.iter().map(changes), ""))?;
        let revisions: Vec<_> = plans.iter().filter_map(|plan| plan.revision).collect();
        progress::follow(config, agent, &revisions, seen, output).await
    })
}

/// Plans against a copy of the node's state, and stores nothing.
fn plan_without_agent(config: &Config, rollouts: Vec<Rollout>) -> anyhow::Result<Vec<DryRun>> {
    let mut local = store::read_local_state(&config.paths.state_dir)?;
    Ok(commands::submit(&mut local, rollouts, true, &config.host.boot_id()?, clock::now()))
}

fn show(rollouts: Vec<DryRun>, output: Output) -> anyhow::Result<ExitCode> {
    output.print(&Report { rollouts }, |report| {
        join(report.rollouts.iter().map(|plan| changes(plan) + &stages(plan)), "\n")
    })?;
    Ok(ExitCode::SUCCESS)
}

/// One line: what the job changes, and what it has to wait for.
fn changes(plan: &DryRun) -> String {
    let what = if !plan.changes.is_empty() {
        let changes = plan.changes.iter().map(|package| {
            package.change.describe(&package.name, &package.version, package.previous.as_ref())
        });
        join(changes, ", ")
    } else if plan.stages.is_empty() {
        "nothing to do".to_owned()
    } else {
        "verify the node".to_owned()
    };
    let mut clauses = vec![what];
    for job in &plan.behind {
        clauses.push(format!("after the job of {}", job.rollout));
    }
    if let Some(rollout) = &plan.takes_over {
        clauses.push(format!("takes over the slot of the failed job of {rollout}"));
    }
    format!("{}: {}\n", cell(&plan.rollout, BOLD), plain(clauses.join("; ")))
}

fn stages(plan: &DryRun) -> String {
    let rows = plan.stages.iter().zip(1..).map(|(stage, number)| {
        let interrupt = cell(stage.interrupt.as_deref().unwrap_or_default(), WARY);
        vec![cell(number, DIM), plain(stage.stage), plain(join(&stage.packages, ", ")), interrupt]
    });
    table("  ", rows)
}
