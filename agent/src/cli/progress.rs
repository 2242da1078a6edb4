//! Shows a job as it runs, and says how it ended.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::bail;
use jiff::Timestamp;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::{Ending, Revision, StepId};

use super::client::{Agent, UNEXPECTED_RESPONSE};
use super::failed_step::FailedStep;
use super::output::Output;
use super::render;
use super::terminal::{self, DIM, cell, plain};
use crate::config::Config;
use crate::daemon::protocol::{Outcome, Progress, Request, Response};

/// Long enough for a restart or an upgrade of the daemon.
const RECONNECT_TIMEOUT: Duration = Duration::from_mins(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);

/// Prints progress. With `-o json` it goes to standard error, so that standard output stays JSON.
pub fn say(output: Output, text: &str) -> std::io::Result<()> {
    if !output.is_json() {
        return terminal::print(text);
    }
    terminal::note(text.trim_end());
    Ok(())
}

/// Follows the jobs of `revisions` in order, up to the first that does not complete, and then prints
/// the status. The agent's first `seen` events are not shown.
pub async fn follow(
    config: &Config,
    agent: &Agent,
    revisions: &[Revision],
    seen: usize,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let mut follower = Follower { agent, output, seen, waiting_for: None, failed_step: None };
    let mut problem = None;
    for revision in revisions {
        problem = why_incomplete(follower.until_ended(*revision).await?);
        if problem.is_some() {
            break;
        }
    }
    let status = agent.status().await?;
    let state_dir = &config.paths.state_dir;
    // A job that had failed before this command has no event to tell of it.
    let failed = match follower.failed_step {
        _ if problem.is_none() => None,
        Some((step, statement)) => Some(FailedStep::read(state_dir, step, &statement)),
        None => FailedStep::of_job(state_dir, &status.maintenance),
    };
    if let Some(failed) = &failed {
        say(output, &failed.output())?;
    }
    output.print(&status, |status| format!("\n{}", render::status(status, Timestamp::now())))?;
    match (problem, failed) {
        (None, _) => Ok(ExitCode::SUCCESS),
        (Some(problem), None) => bail!(problem),
        (Some(problem), Some(failed)) => bail!("{}; {problem}", failed.headline()),
    }
}

/// The error to end the command with, or `None` if the job completed.
fn why_incomplete(outcome: Outcome) -> Option<&'static str> {
    Some(match outcome {
        Outcome::Ended(Ending::Complete) => return None,
        Outcome::Ended(Ending::Failed) => "the job failed, and something else took its place",
        Outcome::Ended(Ending::Replaced) => "a later `apply` took this one's place",
        Outcome::Ended(Ending::Refused) => "the job now needs --allow-interrupt",
        Outcome::Stuck => {
            "the job cannot go on without an operator; `agent status` says why, and what to do"
        }
        Outcome::Forgotten => "the journal no longer knows this job",
    })
}

struct Follower<'a> {
    agent: &'a Agent,
    output: Output,
    /// How many of the agent's events have been shown or skipped.
    seen: usize,
    /// The wait that was shown last.
    waiting_for: Option<String>,
    /// The step that failed the job, with what the history says of it.
    failed_step: Option<(StepId, String)>,
}

impl Follower<'_> {
    async fn until_ended(&mut self, revision: Revision) -> anyhow::Result<Outcome> {
        loop {
            let Progress { events, seen, waiting_for, outcome } = self.poll(revision).await?;
            self.seen = seen;
            for event in &events {
                say(self.output, &event_line(event))?;
                if event.failed
                    && let Some(step) = event.step
                {
                    self.failed_step = Some((step, event.message.clone()));
                }
            }
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
            // Only a wait that has lasted a whole poll is worth a line.
            if events.is_empty() && waiting_for != self.waiting_for {
                if let Some(reason) = &waiting_for {
                    let wait = cell(format!("waiting for {reason}"), DIM);
                    say(self.output, &format!("  {wait}\n"))?;
                }
                self.waiting_for = waiting_for;
            }
        }
    }

    /// Asks for the progress of `revision`, and keeps asking while the daemon restarts.
    async fn poll(&mut self, revision: Revision) -> anyhow::Result<Progress> {
        let mut lost_at = None;
        loop {
            match self.agent.ask(Request::Progress { revision, seen: self.seen }).await {
                Ok(Response::Progress(progress)) => return Ok(progress),
                Ok(_) => bail!(UNEXPECTED_RESPONSE),
                Err(error) if error.is::<CommandError>() => return Err(error),
                Err(error) => {
                    let since = lost_at.get_or_insert_with(|| {
                        terminal::note("  waiting for the daemon to come back");
                        Instant::now()
                    });
                    if since.elapsed() > RECONNECT_TIMEOUT {
                        return Err(
                            error.context("the job is on record, and goes on when the daemon does")
                        );
                    }
                    // The next daemon counts its events from the start.
                    self.seen = 0;
                    tokio::time::sleep(RECONNECT_INTERVAL).await;
                }
            }
        }
    }
}

fn event_line(event: &Event) -> String {
    let time = cell(event.at.strftime("%H:%M:%S"), DIM);
    let [packages, stage, state, message] = render::event(event);
    let cells = match event.stage {
        Some(_) if event.message.is_empty() => {
            vec![time, packages.padded(12), stage.padded(14), state]
        }
        Some(_) => vec![time, packages.padded(12), stage.padded(14), state.padded(11), message],
        None => vec![time, plain(&event.rollout).padded(12), message],
    };
    terminal::table("  ", [cells])
}
