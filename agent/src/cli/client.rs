//! Reaches the node's agent: the daemon if there is one, or else one started in this process.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use nodekeeper_node::engine::handle::{Accepted, Command};

use super::exit;
use super::runtime::block_on;
use super::terminal;
use crate::config::Config;
use crate::config::paths::Paths;
use crate::daemon::protocol::{Request, Response};
use crate::daemon::socket::Socket;
use crate::daemon::status::Status;
use crate::daemon::{Node, Role, Signals};

/// A command may have to wait behind a flush of the filesystem.
const COMMAND_PATIENCE: Duration = Duration::from_mins(10);
const REPORT_PATIENCE: Duration = Duration::from_secs(5);

/// The socket of whichever agent is working on `paths`.
pub fn find(paths: &Paths) -> Option<PathBuf> {
    let sockets = [paths.socket.clone(), paths.foreground_socket()];
    sockets.into_iter().find(|socket| UnixStream::connect(socket).is_ok())
}

/// A user who forgot `sudo` must be refused by the machine's daemon, not answered from an empty
/// state folder of their own.
pub fn prefer_system_daemon(config: &mut Config) {
    let is_the_only_one =
        |system: &mut Paths| find(&config.paths).is_none() && find(system).is_some();
    if let Some(system) = config.system_paths.take_if(is_the_only_one) {
        config.paths = system;
    }
}

pub fn ask(socket: &Path, request: &Request) -> anyhow::Result<Response> {
    let exchange = || -> io::Result<Response> {
        let mut stream = UnixStream::connect(socket)?;
        let is_command = matches!(request, Request::Command(_) | Request::Accept { .. });
        stream.set_read_timeout(Some(if is_command {
            COMMAND_PATIENCE
        } else {
            REPORT_PATIENCE
        }))?;
        stream.set_write_timeout(Some(REPORT_PATIENCE))?;
        // A daemon that refuses a long request stops reading it, and its answer says why.
        drop(stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()));
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    };
    exchange().with_context(|| format!("the daemon does not answer on {}", socket.display()))
}

pub enum Agent {
    Daemon(PathBuf),
    InProcess(Node),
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
            let node = Node::start(config.clone(), Node::lock(config)?, Role::Foreground)?;
            // This lets `status` and `abort` work meanwhile. The job does not need it.
            if let Ok(socket) = Socket::bind(&config.paths.foreground_socket()) {
                tokio::spawn(socket.serve(node.clone()));
            }
            let agent = Self::InProcess(node);
            tokio::select! {
                result = work(&agent) => result,
                signal = signals.received() => {
                    terminal::note("\nStopped. The same command, or the daemon, resumes the job.");
                    Ok(exit::for_signal(signal))
                }
            }
        })?
    }

    pub async fn ask(&self, request: Request) -> anyhow::Result<Response> {
        let response = match self {
            Self::Daemon(socket) => ask(socket, &request)?,
            Self::InProcess(node) => node.answer(request).await,
        };
        match response {
            Response::Refused(refusal) => Err(refusal.into()),
            response => Ok(response),
        }
    }

    /// Also returns how many events there had been before the command.
    pub async fn command(&self, command: Command) -> anyhow::Result<(Accepted, usize)> {
        match self.ask(Request::Command(command)).await? {
            Response::Accepted { accepted, seen } => Ok((accepted, seen)),
            _ => bail!(MISMATCH),
        }
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        if let Self::InProcess(node) = self {
            return Ok(node.probed_status().await);
        }
        match self.ask(Request::Status).await? {
            Response::Status(status) => Ok(*status),
            _ => bail!(MISMATCH),
        }
    }
}

pub const MISMATCH: &str = "the daemon answered another question; is it the same version?";
