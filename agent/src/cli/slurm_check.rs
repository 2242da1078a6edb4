//! `agent slurm-check`, for Slurm's `HealthCheckProgram`. Slurm ignores its exit code, so it drains
//! and resumes the node itself.

use std::process::ExitCode;

use anyhow::{Context, anyhow};

use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::journal::DrainOwnership;
use nodekeeper_core::slot::{slurm, slurm_drain};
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

/// What the node's daemon does about Slurm.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Daemon {
    /// None is running, or its config has no `slurm`.
    Absent,
    Drains,
    DrainsUnderController,
}

pub fn main(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    let status = client::find(&config.paths).and_then(|socket| client::status(&socket).ok());
    let daemon = match status.as_ref().filter(|_| config.slurm.is_some()) {
        None => Daemon::Absent,
        Some(status) if status.cluster.is_some() => Daemon::DrainsUnderController,
        Some(_) => Daemon::Drains,
    };
    let health = match status {
        Some(status) => status.health,
        None => probe::once(config)?.health(),
    };
    block_on(tell_slurm(config, &health, daemon))??;
    output.print(&health, |health| format!("{}\n", terminal::plain(headline(health))))?;
    Ok(exit::for_verdict(health.verdict))
}

/// Drains or resumes the node as its health and its journal demand.
pub async fn tell_slurm(config: &Config, health: &Health, daemon: Daemon) -> anyhow::Result<()> {
    let journal = store::read_journal(&config.paths.state_dir).ok().map(Option::unwrap_or_default);
    // Only the daemon knows whether the fleet's cap has room. With no journal it drains nothing.
    if daemon == Daemon::DrainsUnderController && journal.is_some() {
        return Ok(());
    }
    // Only the daemon can ask the cluster whether the node was quarantined while it was down.
    let daemon_resumes =
        daemon != Daemon::Absent || (config.kubernetes.is_some() && config.slurm.is_some());
    let desired = slurm_drain::for_health_check(health, journal.as_ref(), daemon_resumes);
    let Some(desired) = desired else { return Ok(()) };
    let knows_quarantine =
        journal.is_some_and(|journal| journal.drain_ownership().knows_quarantine);
    let owned = DrainOwnership { knows_quarantine, ..DrainOwnership::default() };
    let name = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| config.node_name.clone());
    let scheduler = Scheduler::new(config.slurm.clone().unwrap_or_default(), &config.host, &name);
    let updated = scheduler.reconcile(&desired, owned).await;
    let node = updated.map_err(|cause| anyhow!(cause)).context("cannot tell Slurm")?;
    if slurm::is_due_back(&desired, &node, owned) {
        terminal::note(
            "Slurm cannot take the node back yet. Once slurmd answers, run `agent slurm-check`.",
        );
    }
    Ok(())
}
