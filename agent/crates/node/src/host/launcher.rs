//! Starts a program on the host by way of `agent launch`, for the daemon's recurring commands.
//!
//! A site's programs and Slurm's are often on a network mount, where `exec` can hang. A child that
//! hangs before its first `exec` cannot be timed out, and keeps every descriptor of the daemon, so
//! the next daemon would find the state folder locked. Our own program is in memory, and its `exec`
//! closes them.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Output;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::{Host, enter};

/// Kills the whole process group, if it is dropped before its leader has been reaped.
pub(crate) struct ProcessGroup {
    pub leader: Child,
}

impl ProcessGroup {
    /// Waits for the leader, whose standard output and error must be piped.
    pub async fn output(mut self) -> io::Result<Output> {
        let (stdout, stderr) = (self.leader.stdout.take(), self.leader.stderr.take());
        let (stdout, stderr) = tokio::try_join!(read_all(stdout), read_all(stderr))?;
        Ok(Output { status: self.leader.wait().await?, stdout, stderr })
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.ok_or(io::ErrorKind::BrokenPipe)?.read_to_end(&mut bytes).await?;
    Ok(bytes)
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(pid) = self.leader.id() {
            let _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

/// A command to give arguments to, and then to [`spawn`].
pub(crate) fn command(host: &Host, program: impl AsRef<OsStr>) -> Command {
    let mut command = super::own_command();
    command.args(["launch", "--"]).arg(&host.root).arg(program);
    command.into()
}

/// Returns once the program itself has started, or with the cause why it could not.
pub(crate) async fn spawn(mut command: Command) -> io::Result<ProcessGroup> {
    let (reader, writer) = io::pipe()?;
    let group = ProcessGroup { leader: command.process_group(0).stdin(writer).spawn()? };
    // The command holds our copy of the pipe's other end.
    drop(command);
    let mut cause = String::new();
    pipe::Receiver::from_owned_fd(reader.into())?.read_to_string(&mut cause).await?;
    if cause.is_empty() { Ok(group) } else { Err(io::Error::other(cause)) }
}

/// The body of `agent launch`. It returns only if the program cannot be started, after writing the
/// cause to the pipe that [`spawn`] gave it in place of standard input.
pub fn main(root: &Path, program: &OsStr, arguments: &[OsString]) -> io::Result<()> {
    let mut pipe = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Err(cause) = exec(root, program, arguments);
    write!(pipe, "{cause}")
}

fn exec(root: &Path, program: &OsStr, arguments: &[OsString]) -> io::Result<Infallible> {
    let no_input = File::open("/dev/null")?;
    enter::now(root)?;
    Err(std::process::Command::new(program).args(arguments).stdin(no_input).exec())
}
