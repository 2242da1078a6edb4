//! `agent slurm-check`, for Slurm's `HealthCheckProgram`. Slurm ignores its exit code, so it drains
//! and resumes the node itself. As a Prolog or an Epilog the command is in `slurm_script`.

use std::process::ExitCode;

use anyhow::{Context, anyhow};

use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::journal::{DrainOwnership, Journal};
use nodekeeper_core::slot::slurm::{self, DesiredState};
use nodekeeper_core::slot::slurm_drain;
use nodekeeper_core::slot::slurm_node::SlurmNode;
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
    print(&health, output)?;
    Ok(exit::for_verdict(health.verdict))
}

/// Drains or resumes the node as its health and its journal demand.
pub async fn tell_slurm(config: &Config, health: &Health, daemon: Daemon) -> anyhow::Result<()> {
    let journal = journal(config);
    // Only the daemon knows whether the fleet's cap has room. With no journal it drains nothing.
    if daemon == Daemon::DrainsUnderController && journal.is_some() {
        return Ok(());
    }
    // Only the daemon can ask the cluster whether the node was quarantined while it was down.
    let daemon_resumes =
        daemon != Daemon::Absent || (config.kubernetes.is_some() && config.slurm.is_some());
    let desired = slurm_drain::for_health_check(health, journal.as_ref(), daemon_resumes);
    let Some(desired) = desired else { return Ok(()) };
    let node = reconcile(config, &desired, journal.as_ref()).await?;
    if slurm::is_due_back(&desired, &node, ownership(journal.as_ref())) {
        terminal::note(
            "Slurm cannot take the node back yet. Once slurmd answers, run `agent slurm-check`.",
        );
    }
    Ok(())
}

/// `None` if the journal cannot be read.
pub fn journal(config: &Config) -> Option<Journal> {
    store::read_journal(&config.paths.state_dir).ok().map(Option::unwrap_or_default)
}

/// Brings the node to the `desired` state in Slurm, and returns it as it is afterwards.
pub async fn reconcile(
    config: &Config,
    desired: &DesiredState,
    journal: Option<&Journal>,
) -> anyhow::Result<SlurmNode> {
    let name = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| config.node_name.clone());
    let settings = config.slurm.clone().unwrap_or_default();
    let scheduler = Scheduler::new(settings, &config.host, &name, &config.paths.state_dir);
    let updated = scheduler.reconcile(desired, ownership(journal)).await;
    updated.map_err(|cause| anyhow!(cause)).context("cannot tell Slurm")
}

/// This command cannot write the journal, so it goes by Slurm's reason for whose drain it is.
fn ownership(journal: Option<&Journal>) -> DrainOwnership {
    let knows_quarantine =
        journal.is_some_and(|journal| journal.drain_ownership().knows_quarantine);
    DrainOwnership { knows_quarantine, ..DrainOwnership::default() }
}

pub fn print(health: &Health, output: Output) -> anyhow::Result<()> {
    output.print(health, |health| format!("{}\n", terminal::plain(headline(health))))
}
