//! `agent slurm-check` as a Prolog or an Epilog, which slurmd runs for every job.
//!
//! Any exit code but 0 drains the node. So no error of our own, such as a bad config that has reached
//! the whole fleet, may end up in it. The first three timeouts add up to Slurm's default `MessageTimeout`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::journal::Journal;
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::wait::WaitCode;
use nodekeeper_core::slot::slurm::DesiredState;
use nodekeeper_core::slot::slurm_script::{self, Cap, Decision, Script};
use nodekeeper_core::text;
use nodekeeper_node::coordinator::slurm::refusal::Refusal;
use nodekeeper_node::selftest::lock::ForegroundLock;
use tokio::time::timeout;

use super::output::Output;
use super::runtime::block_on;
use super::{client, slurm_check, terminal};
use crate::config::Config;
use crate::daemon::status::Status;

const DAEMON_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a faulty node waits for the controller to let its daemon drain it.
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);
const SLURM_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a job waits for a running `agent selftest` to leave the GPUs.
const SELF_TEST_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The script that slurmd is running this process as, if any.
pub fn current() -> Option<Script> {
    Script::from_context(&std::env::var("SLURM_SCRIPT_CONTEXT").ok()?)
}

pub fn main(script: Script, config_file: Option<&Path>, output: Output) -> ExitCode {
    match refuses_job(script, config_file, output) {
        Ok(true) => ExitCode::FAILURE,
        Ok(false) => ExitCode::SUCCESS,
        Err(error) => {
            let cause = text::printable(&format!("{error:#}"));
            terminal::note(&format!("The node is left as it is, after an error: {cause}"));
            ExitCode::SUCCESS
        }
    }
}

fn refuses_job(script: Script, config_file: Option<&Path>, output: Output) -> anyhow::Result<bool> {
    let config = Config::load(config_file)?;
    if script == Script::Prolog {
        // First, since a self-test that has found a failure records it as it ends.
        drop(ForegroundLock::new(&config.paths.state_dir).ask_to_end(SELF_TEST_TIMEOUT));
    }
    let start = Instant::now();
    let mut node = Observation::take(&config);
    while node.decision == Decision::AwaitRoom && start.elapsed() < ROOM_TIMEOUT {
        thread::sleep(POLL_INTERVAL);
        node = Observation::take(&config);
    }
    drop(slurm_check::print(&node.health, output));
    let desired = match &node.decision {
        Decision::Usable => return Ok(false),
        Decision::Drain(desired) => desired,
        Decision::AwaitRoom | Decision::NoRoom => {
            terminal::note(
                "The node stays in service, since the controller's cap on drains has not let it \
                 out. See `agent status`.",
            );
            return Ok(false);
        }
    };
    match (script, drain(&config, desired, node.journal.as_ref())) {
        // An Epilog has no job to refuse, and its failure could only drain under Slurm's reason.
        (Script::Epilog, drained) => drained.map(|()| false),
        (Script::Prolog, Ok(())) => Ok(true),
        (Script::Prolog, Err(error)) => {
            terminal::note(&text::printable(&format!("{error:#}")));
            let refusal = Refusal::in_folder(&config.paths.state_dir);
            refusal.record().context("cannot record the refusal in the state folder")?;
            Ok(true)
        }
    }
}

/// Succeeds only if Slurm shows the node out of service, whoever took it out.
fn drain(config: &Config, desired: &DesiredState, journal: Option<&Journal>) -> anyhow::Result<()> {
    let updating =
        async { timeout(SLURM_TIMEOUT, slurm_check::reconcile(config, desired, journal)).await };
    let late = || format!("Slurm did not answer within {}", text::brief(SLURM_TIMEOUT));
    let node = block_on(updating)?.with_context(late)??;
    ensure!(node.is_out(), "Slurm still shows the node in service");
    Ok(())
}

struct Observation {
    health: Health,
    journal: Option<Journal>,
    decision: Decision,
}

impl Observation {
    /// With no daemon the health is unknown. A probe would hold up every job for seconds, or for
    /// ever on a hung driver.
    fn take(config: &Config) -> Self {
        let status = daemon_status(config);
        let cap = cap(config, status.as_ref());
        let health = status.map_or_else(
            || Health::unknown(Check::AgentStopped, "the daemon does not answer"),
            |status| status.health,
        );
        let journal = slurm_check::journal(config);
        let decision = slurm_script::decide(&health, journal.as_ref(), cap);
        Self { health, journal, decision }
    }
}

/// Asks on a thread, since even `connect` blocks once a hung daemon's backlog is full.
fn daemon_status(config: &Config) -> Option<Status> {
    let (sender, receiver) = mpsc::channel();
    let paths = config.paths.clone();
    let ask = move || sender.send(client::status(&client::find(&paths)?).ok()?).ok();
    thread::Builder::new().spawn(ask).ok()?;
    receiver.recv_timeout(DAEMON_TIMEOUT).ok()
}

fn cap(config: &Config, status: Option<&Status>) -> Cap {
    let is_refused =
        |status: &Status| status.maintenance.waiting_code == Some(WaitCode::SlurmDrainLimit);
    match status {
        Some(status) if status.cluster.is_none() => Cap::Absent,
        None if config.kubernetes.is_none() => Cap::Absent,
        Some(status) if config.slurm.is_some() && !is_refused(status) => Cap::Open,
        _ => Cap::Closed,
    }
}
