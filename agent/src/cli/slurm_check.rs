//! `agent slurm-check`, for Slurm's `HealthCheckProgram`. Slurm ignores its exit code, so it drains
//! and resumes the node itself.

use std::process::ExitCode;

use anyhow::{Context, anyhow};
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::slot::slurm::{self, DesiredState};
use nodekeeper_node::coordinator::slurm::scheduler::Scheduler;
use nodekeeper_node::store;

use super::exit;
use super::output::Output;
use super::runtime::block_on;
use super::{client, probe, terminal};
use crate::config::Config;
use crate::daemon::status::headline;

/// Slurm passes no arguments, so a symlink with this name runs the command.
pub const PROGRAM: &str = "nodekeeper-slurm-check";

pub fn main(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    let status = client::find(&config.paths).and_then(|socket| client::status(&socket).ok());
    let daemon_drains = status.is_some() && config.slurm.is_some();
    let health = match status {
        Some(status) => status.health,
        None => probe::once(config)?.health(),
    };
    if let Some(desired) = desired_state(config, &health, daemon_drains) {
        let name = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| config.node_name.clone());
        let scheduler =
            Scheduler::new(config.slurm.clone().unwrap_or_default(), &config.host, &name);
        let updated = block_on(scheduler.reconcile(&desired))?;
        updated.map_err(|cause| anyhow!(cause)).context("cannot tell Slurm")?;
    }
    output.print(&health, |health| format!("{}\n", terminal::plain(headline(health))))?;
    Ok(exit::for_verdict(health.verdict))
}

/// The state that the node should have in Slurm, or `None` to leave it as it is.
///
/// The node is never resumed while maintenance may need it drained. If `daemon_drains`, resuming is
/// left to the daemon: only it knows when it is draining the node for a job that has not begun.
fn desired_state(config: &Config, health: &Health, daemon_drains: bool) -> Option<DesiredState> {
    let journal = store::read_journal(&config.paths.state_dir).map(Option::unwrap_or_default);
    let job = journal.as_ref().ok().and_then(|journal| journal.job.as_ref());
    let begun = job.filter(|job| job.needs_idle_driver()).map(|job| &*job.rollout);
    let may_resume = journal.is_ok() && job.is_none() && !daemon_drains;
    match slurm::desired_state(Some(health), true, begun)? {
        DesiredState::InService { .. } if !may_resume => None,
        desired => Some(desired),
    }
}
