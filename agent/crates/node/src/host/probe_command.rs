//! Runs a command on the host for its exit code, such as a custom check, with a timeout.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::text::brief;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Host;
use super::blocking::BlockingThread;

const MAX_OUTPUT_BYTES: usize = 256;
/// How long to keep reading after the command has exited, since a child of it may hold the pipe open.
const OUTPUT_GRACE: Duration = Duration::from_millis(100);

/// Returns the exit code, unless a signal ended the command, and the start of its output. The
/// command is started on `thread`, since finding its program can block.
pub async fn run(
    thread: &mut BlockingThread,
    host: &Host,
    argv: &Argv,
    limit: Duration,
) -> Result<(Option<i32>, String), String> {
    timeout(limit, execute(thread, host, argv))
        .await
        .map_err(|_| format!("the command timed out after {}", brief(limit)))?
        .map_err(|error| format!("the command did not run: {error}"))
}

/// Kills the whole process group, if it is dropped before its leader has been reaped.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id() {
            let _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

async fn execute(
    thread: &mut BlockingThread,
    host: &Host,
    argv: &Argv,
) -> io::Result<(Option<i32>, String)> {
    let (program, arguments) = argv.words().split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = host.command(program);
    command.args(arguments).process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut group = thread.run(|| Command::from(command).spawn().map(ProcessGroup)).await?;
    let mut stdout = group.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut output = Vec::new();
    let mut reading = Box::pin(async {
        let mut buffer = [0; 4096];
        while let Ok(size @ 1..) = stdout.read(&mut buffer).await {
            output.extend(buffer.iter().take(size.min(MAX_OUTPUT_BYTES - output.len())));
        }
    });
    let status = tokio::select! {
        () = &mut reading => group.0.wait().await?,
        status = group.0.wait() => {
            drop(timeout(OUTPUT_GRACE, &mut reading).await);
            status?
        }
    };
    drop(reading);
    Ok((status.code(), String::from_utf8_lossy(&output).into_owned()))
}
