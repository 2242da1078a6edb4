//! Answers the requests of [`super::protocol`], whether they come from the socket or this process.

use std::time::Duration;

use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::job::journal::{LocalState, Revision};
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_node::engine::handle::{Command, Published};
use tokio::time::timeout;

use super::protocol::{Outcome, Progress, Request, Response, WORK_COMES_FROM_THE_CLUSTER};
use super::running_agent::{Role, RunningAgent};

/// How long a request for progress waits for something new to report.
const LONG_POLL: Duration = Duration::from_secs(1);

pub async fn answer(agent: &RunningAgent, request: Request) -> Response {
    answer_from(agent, request, Author { by: "an unnamed client".into(), note: None }).await
}

async fn answer_from(agent: &RunningAgent, request: Request, author: Author) -> Response {
    match request {
        Request::Signed { author, request } => Box::pin(answer_from(agent, *request, author)).await,
        Request::Status => Response::Status(Box::new(agent.status())),
        Request::Progress { revision, seen } => {
            Response::Progress(progress(agent, revision, seen).await)
        }
        Request::Faults => Response::Faults(agent.monitor.read_faults(Clone::clone)),
        Request::Snapshot => Response::Snapshot(agent.monitor.snapshot().map(Box::new)),
        Request::Accept { device } => {
            accept(agent, device, author).await.unwrap_or_else(Response::Refused)
        }
        Request::Command(command) => {
            run(agent, command, author).await.unwrap_or_else(Response::Refused)
        }
    }
}

/// Accepts the current hardware. If that makes the node ready, a job that failed only because
/// hardware was missing may go on.
async fn accept(
    agent: &RunningAgent,
    device: Option<String>,
    author: Author,
) -> Result<Response, CommandError> {
    if let Err(error) = agent.monitor.accept(device.as_deref()).await {
        return Err(CommandError::Unable(format!("cannot accept the hardware: {error}")));
    }
    agent.engine.command(Command::Accept { device }, author.clone()).await?;
    let has_failed =
        agent.engine.published.borrow().view.job.as_ref().is_some_and(|job| job.failed);
    if has_failed && agent.health().verdict == Verdict::Ready {
        // The engine refuses this if the job failed for another reason, which is no error here.
        drop(agent.engine.command(Command::AcceptLosses, author).await);
    }
    Ok(Response::Status(Box::new(agent.status())))
}

/// Passes `command` to the engine, unless this agent's config or role rules it out.
async fn run(
    agent: &RunningAgent,
    command: Command,
    author: Author,
) -> Result<Response, CommandError> {
    let is_in_cluster = agent.config.kubernetes.is_some();
    let is_foreground = agent.role == Role::Foreground;
    match command {
        Command::Apply { .. } if is_in_cluster => {
            Err(CommandError::Usage(WORK_COMES_FROM_THE_CLUSTER.into()))
        }
        Command::Retry if is_in_cluster && is_foreground => {
            Err(CommandError::Unable("in a cluster, only the daemon can retry".into()))
        }
        Command::Reboot(Some(_)) if is_foreground => Err(CommandError::Unable(
            "the daemon is not running, and only it reboots on request".into(),
        )),
        Command::SelfTest if is_foreground => Err(CommandError::Unable(
            "the daemon is not running, and only it drains the node; leave out --drain".into(),
        )),
        command => {
            // A release is judged by the verdict, and there is none before the first probe.
            if matches!(command, Command::Release { force: false }) {
                agent.probed_health().await;
            }
            let seen = agent.engine.published.borrow().event_count;
            let accepted = agent.engine.command(command, author).await?;
            Ok(Response::Accepted { accepted, seen })
        }
    }
}

async fn progress(agent: &RunningAgent, revision: Revision, seen: usize) -> Progress {
    let mut published = agent.engine.published.clone();
    let has_changed =
        |engine: &Published| engine.event_count != seen || outcome(engine, revision).is_some();
    drop(timeout(LONG_POLL, published.wait_for(has_changed)).await);
    let published = published.borrow();
    Progress {
        events: published.events_after(seen),
        seen: published.event_count,
        waiting_for: published.view.waiting_for.clone(),
        outcome: outcome(&published, revision),
    }
}

/// How the job of `revision` came out, or `None` while it is running or queued.
fn outcome(published: &Published, revision: Revision) -> Option<Outcome> {
    let Some(LocalState { journal, .. }) = published.local.as_deref() else {
        return Some(Outcome::Stuck);
    };
    let is_open = journal.job.iter().any(|job| job.revision == revision)
        || journal.queue.iter().any(|queued| queued.revision == revision);
    match journal.ended.iter().find(|(ended, _)| *ended == revision) {
        Some((_, ending)) => Some(Outcome::Ended(*ending)),
        None if published.stuck => Some(Outcome::Stuck),
        None if is_open => None,
        None => Some(Outcome::Forgotten),
    }
}
