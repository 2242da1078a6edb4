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
use super::{Node, Role};
use crate::web::ACCEPT_PAUSE;
use crate::web::crowd::Crowd;

const MAX_STRANGER_BYTES: u64 = 1024;
/// A file's worth of Rollouts, with its aliases written out.
const MAX_REQUEST_BYTES: u64 = 64 << 20;
/// Small, since every idle client has one.
const BUFFER_BYTES: usize = 1024;
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Removes its file when dropped.
pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

impl Socket {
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

    pub async fn serve(self, node: Node) {
        // Counted apart, so that strangers cannot push root out.
        let (mut owners, mut strangers) = (Crowd::default(), Crowd::default());
        loop {
            let Ok((mut stream, _)) = self.listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let trusted =
                stream.peer_cred().is_ok_and(|it| [0, geteuid().as_raw()].contains(&it.uid()));
            let node = node.clone();
            let client = async move {
                // A client that goes away is its own problem.
                let Ok(line) = hear(&mut stream, trusted).await else { return };
                let reply = async move { drop(answer(stream, &line, &node, trusted).await) };
                // An owner's command may take minutes, and must not give way meanwhile.
                if trusted { drop(tokio::spawn(reply)) } else { reply.await }
            };
            if trusted { &mut owners } else { &mut strangers }.admit(client).await;
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

async fn hear(stream: &mut UnixStream, trusted: bool) -> io::Result<Vec<u8>> {
    let limit = if trusted { MAX_REQUEST_BYTES } else { MAX_STRANGER_BYTES };
    let mut line = Vec::new();
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, stream.take(limit));
    timeout(CLIENT_PATIENCE, reader.read_until(b'\n', &mut line)).await??;
    Ok(line)
}

async fn answer(mut stream: UnixStream, line: &[u8], node: &Node, trusted: bool) -> io::Result<()> {
    let refuse = |why: &str| Response::Refused(CommandError::Unable(why.to_owned()));
    let response = match serde_json::from_slice(line) {
        Ok(Request::Status) => node.answer(Request::Status).await,
        _ if !trusted => refuse("permission denied: only root or the daemon's user may do this"),
        // It would be left unfinished when the command that is running ends.
        Ok(Request::Command(Command::Apply { dry_run: false, .. }))
            if node.role == Role::Foreground =>
        {
            refuse(&format!(
                "another agent command (process {}) holds the lock",
                std::process::id()
            ))
        }
        Ok(request) => node.answer(request).await,
        Err(_) => refuse("the daemon does not know this request; is it the same version?"),
    };
    let mut bytes = serde_json::to_vec(&response)?;
    bytes.push(b'\n');
    timeout(CLIENT_PATIENCE, stream.write_all(&bytes)).await?
}
