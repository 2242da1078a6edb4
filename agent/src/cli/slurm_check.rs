//! `agent slurm-check`, for Slurm's `HealthCheckProgram`. Slurm ignores its exit code, so it drains
//! and resumes the node itself.

use std::process::ExitCode;

use anyhow::{Context, anyhow};
use nodekeeper_core::slot::slurm::{self, DesiredState};
use nodekeeper_node::coordinator::slurm::scheduler::Scheduler;
use nodekeeper_node::store;

use super::exit;
use super::output::Output;
use super::runtime::block_on;
use super::{check, client, terminal};
use crate::config::Config;
use crate::daemon::protocol::{Request, Response};
use crate::daemon::status::headline;

/// Slurm passes no arguments, so a link of this name runs the command.
pub const PROGRAM: &str = "nodekeeper-slurm-check";

pub fn main(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    let answer = client::find(&config.paths).map(|it| client::ask(&it, &Request::Status));
    let (health, has_daemon) = match answer {
        Some(Ok(Response::Status(status))) => (status.health, true),
        _ => (check::probe(config)?.health(), false),
    };
    let journal = store::read_journal(&config.paths.state_dir).map(Option::unwrap_or_default);
    let job = journal.as_ref().ok().and_then(|it| it.job.as_ref());
    let begun = job.filter(|job| job.needs_idle_driver()).map(|job| &*job.rollout);
    // Only a daemon knows that it is draining the node for a job that has not begun.
    let may_resume = journal.is_ok() && job.is_none() && !(has_daemon && config.slurm.is_some());
    let desired = slurm::desired_state(Some(&health), true, begun)
        .filter(|it| may_resume || !matches!(it, DesiredState::InService { .. }));
    if let Some(desired) = desired {
        let name = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| config.node_name.clone());
        let scheduler =
            Scheduler::new(config.slurm.clone().unwrap_or_default(), &config.host, &name);
        let told = block_on(scheduler.reconcile(&desired))?;
        told.map_err(|cause| anyhow!(cause)).context("cannot tell Slurm")?;
    }
    output.print(&health, |it| format!("{}\n", terminal::plain(headline(it))))?;
    Ok(exit::for_verdict(health.verdict))
}
