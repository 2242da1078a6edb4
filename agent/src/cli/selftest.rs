//! `agent selftest`: tests the GPUs now, or has the daemon drain the node and test them.

use std::cell::Cell;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::selftest::result::{Outcome, Report, Run};
use nodekeeper_node::engine::handle::Command;
use nodekeeper_node::selftest::lock::ForegroundLock;
use nodekeeper_node::selftest::progress::Progress;
use nodekeeper_node::store;

use super::author::Reason;
use super::client::Agent;
use super::output::Output;
use super::runtime::block_on;
use super::slurm_check::{self, Daemon};
use super::{exit, render, terminal};
use crate::config::Config;
use crate::daemon::signals::Signals;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    /// Have the daemon take a slot and drain the node first, as for any other job
    #[arg(long)]
    drain: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let ran = if arguments.drain { as_job(config, arguments) } else { now(config, arguments) };
    terminal::show_progress("");
    match ran {
        // Exit code 1 must mean that the hardware has failed.
        Err(error) if !exit::is_bad_input(&error) => {
            print(config, &Report::not_run(format!("{error:#}")), arguments.output)
        }
        other => other,
    }
}

fn print(config: &Config, report: &Report, output: Output) -> anyhow::Result<ExitCode> {
    terminal::show_progress("");
    output.print(report, |report| render::self_test(&config.node_name, report))?;
    Ok(exit::for_self_test(report.result))
}

fn now(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let state_dir = &config.paths.state_dir;
    let lock = ForegroundLock::new(state_dir);
    let held = lock
        .take()
        .with_context(|| format!("cannot use the state folder {}", state_dir.display()))?
        .context("another `agent selftest` is running")?;
    // The lock is taken first, so a job that has not begun by now waits for it.
    if let Some(job) = store::read_journal(state_dir)?.and_then(|journal| journal.job) {
        ensure!(
            job.is_at_rest(),
            "the job of {} is under way; try again once it has ended",
            job.rollout
        );
    }
    let show = |progress: Progress| terminal::show_progress(&progress.to_string());
    let failed = Cell::new(None);
    let ran = block_on(async {
        let mut signals = Signals::new()?;
        let stop = async {
            tokio::select! {
                signal = signals.received() => Some(signal),
                () = lock.asked_to_end() => None,
            }
        };
        anyhow::Ok(config.self_test().run(&show, &|run| failed.set(Some(run)), stop).await)
    })??;
    let run = match (ran, failed.take()) {
        (Ok(run), _) | (Err(_), Some(run)) => run,
        (Err(Some(signal)), None) => return Ok(exit::for_signal(signal)),
        (Err(None), None) => bail!("Slurm is starting a job on this node; use --drain"),
    };
    let recorded = record(config, &run, arguments);
    drop(held);
    let code = print(config, &run.report, arguments.output);
    if let Err(error) = recorded {
        let cause = terminal::plain(format!("{error:#}"));
        terminal::note(&format!("warning: the agent has not acted on this result: {cause}"));
    }
    code
}

fn record(config: &Config, run: &Run, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    Agent::with(config, async |agent| {
        agent.command(Command::SelfTested(run.clone().into()), arguments.reason.author()).await?;
        // With no daemon, nothing else would drain the node.
        if let (Some(_), Agent::InProcess(running)) = (&config.slurm, agent)
            && run.report.result == Outcome::Failed
        {
            slurm_check::tell_slurm(config, &running.probed_health().await, Daemon::Absent).await?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn as_job(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    Agent::with(config, async |agent| {
        let asked_at = Moment::rounded_down(Timestamp::now());
        agent.command(Command::SelfTest, arguments.reason.author()).await?;
        loop {
            let view = agent.status().await?.maintenance;
            if !view.awaits_self_test {
                let last = view.self_test.filter(|last| last.at >= asked_at);
                let last = last.context("it was called off; `agent history` says why")?;
                return print(config, &last.report, arguments.output);
            }
            if let Some(job) = view.job.filter(|job| job.failed) {
                bail!("the job of {} has failed; `agent status` says what to do", job.rollout);
            }
            let reason = view.waiting_for.as_deref().unwrap_or("a slot");
            terminal::show_progress(&format!("waiting for {reason}"));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}
