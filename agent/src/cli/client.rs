//! Reaches the node's agent: the daemon if there is one, or else one started in this process.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use nodekeeper_core::model::author::Author;
use nodekeeper_node::engine::handle::{Accepted, Command};

use super::exit;
use super::runtime::block_on;
use super::terminal;
use crate::config::Config;
use crate::config::paths::Paths;
use crate::daemon::protocol::{Request, Response};
use crate::daemon::requests;
use crate::daemon::running_agent::{Role, RunningAgent};
use crate::daemon::signals::Signals;
use crate::daemon::socket::Socket;
use crate::daemon::status::Status;

pub const UNEXPECTED_RESPONSE: &str =
    "the daemon sent an unexpected response; is it the same version?";

/// A command may have to wait behind a flush of the filesystem.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(10);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// The socket of whichever agent is working on `paths`.
pub fn find(paths: &Paths) -> Option<PathBuf> {
    let sockets = [paths.socket.clone(), paths.foreground_socket()];
    sockets.into_iter().find(|socket| UnixStream::connect(socket).is_ok())
}

/// Points `config` at the system's daemon if the user has no agent of their own. A user who forgot
/// `sudo` is then refused by that daemon, and not answered from an empty state folder.
pub fn prefer_system_daemon(config: &mut Config) {
    if let Some(system) = &config.system_paths
        && find(&config.paths).is_none()
        && find(system).is_some()
    {
        config.paths = system.clone();
        config.system_paths = None;
    }
}

/// Sends one request to the agent on `socket`, and waits for the response.
pub fn ask(socket: &Path, request: &Request) -> anyhow::Result<Response> {
    let exchange = || -> io::Result<Response> {
        let mut stream = UnixStream::connect(socket)?;
        let is_command = matches!(request.bare(), Request::Command(_) | Request::Accept { .. });
        let read_timeout = if is_command { COMMAND_TIMEOUT } else { REPORT_TIMEOUT };
        stream.set_read_timeout(Some(read_timeout))?;
        stream.set_write_timeout(Some(REPORT_TIMEOUT))?;
        // Ignore a failed write: a daemon stops reading an oversized request, and answers with why.
        drop(stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()));
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    };
    exchange().with_context(|| format!("the daemon does not answer on {}", socket.display()))
}

pub fn status(socket: &Path) -> anyhow::Result<Status> {
    match ask(socket, &Request::Status)? {
        Response::Status(status) => Ok(*status),
        _ => bail!(UNEXPECTED_RESPONSE),
    }
}

/// The agent that a command talks to.
pub enum Agent {
    /// Another process, which listens on this socket.
    Daemon(PathBuf),
    /// No daemon is running, so this command does the work itself.
    InProcess(RunningAgent),
}

impl Agent {
    /// Runs `work` against the agent. A signal ends the command, but never a step.
    pub fn with(
        config: &Config,
        work: impl AsyncFnOnce(&Self) -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        block_on(async {
            if let Some(socket) = find(&config.paths) {
                return work(&Self::Daemon(socket)).await;
            }
            let mut signals = Signals::new()?;
            let store = RunningAgent::lock(config)?;
            let running = RunningAgent::start(config.clone(), store, Role::Foreground)?;
            // The socket lets `status` and `abort` reach this command. The job runs without it too.
            if let Ok(socket) = Socket::bind(&config.paths.foreground_socket()) {
                tokio::spawn(socket.serve(running.clone()));
            }
            let agent = Self::InProcess(running.clone());
            let result = tokio::select! {
                result = work(&agent) => result,
                signal = signals.received() => {
                    terminal::note("\nStopped. The same command, or the daemon, resumes the job.");
                    Ok(exit::for_signal(signal))
                }
            };
            running.flush().await;
            result
        })?
    }

    pub async fn ask(&self, request: Request) -> anyhow::Result<Response> {
        let response = match self {
            Self::Daemon(socket) => ask(socket, &request)?,
            Self::InProcess(running) => requests::answer(running, request).await,
        };
        match response {
            Response::Refused(error) => Err(error.into()),
            response => Ok(response),
        }
    }

    /// Sends a request that changes something. An older daemon refuses any that names its author, so
    /// it gets the request bare.
    pub async fn ask_as(&self, request: Request, author: Author) -> anyhow::Result<Response> {
        let takes_authors = self.ask(Request::Status.signed(author.clone())).await.is_ok();
        self.ask(if takes_authors { request.signed(author) } else { request }).await
    }

    /// Sends `command`. Also returns how many events the agent had recorded before it.
    pub async fn command(
        &self,
        command: Command,
        author: Author,
    ) -> anyhow::Result<(Accepted, usize)> {
        match self.ask_as(Request::Command(command), author).await? {
            Response::Accepted { accepted, seen } => Ok((accepted, seen)),
            _ => bail!(UNEXPECTED_RESPONSE),
        }
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        if let Self::InProcess(running) = self {
            return Ok(running.final_status().await);
        }
        match self.ask(Request::Status).await? {
            Response::Status(status) => Ok(*status),
            _ => bail!(UNEXPECTED_RESPONSE),
        }
    }
}
