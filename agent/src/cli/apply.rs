//! `agent apply`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use nodekeeper_core::job::commands::{self, CommandError};
use nodekeeper_core::job::dry_run::{DryRun, PlannedChange};
use nodekeeper_core::model::rollout::{Rollout, parse_rollouts};
use nodekeeper_core::text::join;
use nodekeeper_node::engine::handle::{Accepted, Command};
use nodekeeper_node::host::{clock, document};
use nodekeeper_node::store;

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
    output: Output,
}

#[derive(serde::Serialize)]
struct Plan {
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
        // Planned here first, so that a dry run or a refusal does not even make the state folder.
        let previews = preview(config, rollouts.clone())?;
        if dry_run {
            return show(previews, output);
        }
        commands::admit(&previews, may_interrupt, true, &config.maintenance)?;
        if no_wait {
            bail!(CommandError::Usage(
                "--no-wait needs a daemon to do the work, and none is running".into()
            ));
        }
    }
    Agent::with(config, async |agent| {
        let command = Command::Apply { rollouts, may_interrupt, dry_run };
        let (Accepted::Planned(previews), seen) = agent.command(command).await? else {
            bail!(client::MISMATCH)
        };
        if dry_run || no_wait {
            return show(previews, output);
        }
        progress::say(output, &join(previews.iter().map(changes), ""))?;
        let revisions: Vec<_> = previews.iter().filter_map(|preview| preview.revision).collect();
        progress::follow(config, agent, &revisions, seen, output).await
    })
}

fn preview(config: &Config, rollouts: Vec<Rollout>) -> anyhow::Result<Vec<DryRun>> {
    let mut local = store::read_local_state(&config.paths.state_dir)?;
    Ok(commands::submit(&mut local, rollouts, true, &config.host.boot_id()?, clock::now()))
}

fn show(rollouts: Vec<DryRun>, output: Output) -> anyhow::Result<ExitCode> {
    output.print(&Plan { rollouts }, |plan| {
        join(plan.rollouts.iter().map(|it| changes(it) + &stages(it)), "\n")
    })?;
    Ok(ExitCode::SUCCESS)
}

fn changes(preview: &DryRun) -> String {
    let describe =
        |it: &PlannedChange| it.change.describe(&it.name, &it.version, it.previous.as_ref());
    let what = match (preview.changes.is_empty(), preview.stages.is_empty()) {
        (true, true) => "nothing to do".to_owned(),
        (true, false) => "verify the node".to_owned(),
        (false, _) => join(preview.changes.iter().map(describe), ", "),
    };
    let behind = preview.behind.iter().map(|it| format!("after the job of {}", it.rollout));
    let takeover = preview
        .takes_over
        .iter()
        .map(|it| format!("takes over the slot of the failed job of {it}"));
    let what = join([what].into_iter().chain(behind).chain(takeover), "; ");
    format!("{}: {}\n", cell(&preview.rollout, BOLD), plain(what))
}

fn stages(preview: &DryRun) -> String {
    let rows = preview.stages.iter().zip(1..).map(|(it, number)| {
        let interrupt = cell(it.interrupt.as_deref().unwrap_or_default(), WARY);
        vec![cell(number, DIM), plain(it.stage), plain(join(&it.packages, ", ")), interrupt]
    });
    table("  ", rows)
}
