//! The local socket. Anyone may read the status; only root and the daemon's user may do more.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::unistd::geteuid;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_node::engine::handle::Command;
use nodekeeper_node::host::files::{self, Readers};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::protocol::{Request, Response};
use super::requests;
use super::running_agent::{Role, RunningAgent};
use crate::web::connections::{ACCEPT_RETRY_DELAY, Connections};

const MAX_UNPRIVILEGED_BYTES: u64 = 1024;
/// Enough for a file of Rollouts with its YAML aliases expanded.
const MAX_PRIVILEGED_BYTES: u64 = 64 << 20;
/// Small, because every idle client has a buffer.
const BUFFER_BYTES: usize = 1024;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// A listening socket. Dropping it removes its file.
pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

impl Socket {
    /// Listens on `path`. Replaces a stale socket there, but no live one and no other kind of file.
    pub fn bind(path: &Path) -> anyhow::Result<Self> {
        let bind = || {
            if let Some(found) = files::if_present(fs::symlink_metadata(path))? {
                ensure!(found.file_type().is_socket(), "something that is not a socket is there");
                let answers = std::os::unix::net::UnixStream::connect(path).is_ok();
                ensure!(!answers, "another agent is listening there");
                fs::remove_file(path)?;
            }
            if let Some(folder) = path.parent() {
                files::make_durable_folder(folder, Readers::Anyone)?;
            }
            let socket = Self { listener: UnixListener::bind(path)?, path: path.to_owned() };
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            Ok(socket)
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }

    /// Answers clients until this future is dropped.
    pub async fn serve(self, agent: RunningAgent) {
        // Each kind of client has its own limit, so that unprivileged ones cannot push root out.
        let mut privileged = Connections::default();
        let mut unprivileged = Connections::default();
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            let agent = agent.clone();
            if is_privileged(&stream) {
                privileged.spawn(serve_privileged(stream, agent)).await;
            } else {
                unprivileged.spawn(serve_unprivileged(stream, agent)).await;
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

fn is_privileged(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == 0 || peer.uid() == geteuid().as_raw())
}

async fn serve_unprivileged(mut stream: UnixStream, agent: RunningAgent) {
    let Ok(line) = read_line(&mut stream, MAX_UNPRIVILEGED_BYTES).await else { return };
    let response = match serde_json::from_slice(&line) {
        Ok(Request::Status) => requests::answer(&agent, Request::Status).await,
        _ => refuse("permission denied: only root or the daemon's user may do this"),
    };
    drop(send(stream, &response).await);
}

async fn serve_privileged(mut stream: UnixStream, agent: RunningAgent) {
    let Ok(line) = read_line(&mut stream, MAX_PRIVILEGED_BYTES).await else { return };
    // A command may take minutes. In a task of its own, the connection limit cannot abort it.
    tokio::spawn(async move {
        let response = match serde_json::from_slice::<Request>(&line) {
            // A foreground command exits when its own job ends, and would leave this one unfinished.
            Ok(request)
                if agent.role == Role::Foreground
                    && matches!(
                        request.bare(),
                        Request::Command(Command::Apply { dry_run: false, .. })
                    ) =>
            {
                let pid = std::process::id();
                refuse(&format!("another agent command (process {pid}) holds the lock"))
            }
            Ok(request) => requests::answer(&agent, request).await,
            Err(_) => refuse("the daemon does not know this request; is it the same version?"),
        };
        drop(send(stream, &response).await);
    });
}

fn refuse(why: &str) -> Response {
    Response::Refused(CommandError::Unable(why.to_owned()))
}

async fn read_line(stream: &mut UnixStream, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, stream.take(max_bytes));
    timeout(CLIENT_TIMEOUT, reader.read_until(b'\n', &mut line)).await??;
    Ok(line)
}

async fn send(mut stream: UnixStream, response: &Response) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(response)?;
    bytes.push(b'\n');
    timeout(CLIENT_TIMEOUT, stream.write_all(&bytes)).await?
}
