//! Runs a command that answers a question, under a deadline.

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

const MESSAGE_BYTES: usize = 256;

/// Returns the exit code, and the start of the output.
pub async fn run(
    host: &Host,
    argv: &Argv,
    deadline: Duration,
) -> Result<(Option<i32>, String), String> {
    timeout(deadline, execute(host, argv))
        .await
        .map_err(|_| format!("the command timed out after {}", brief(deadline)))?
        .map_err(|error| format!("the command did not run: {error}"))
}

/// Kills the whole process group, if it is dropped before its leader has been reaped.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id() {
            let _ = killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
        }
    }
}

async fn execute(host: &Host, argv: &Argv) -> io::Result<(Option<i32>, String)> {
    let (program, arguments) = argv.words().split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = host.command(program);
    command.args(arguments).process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut group = Group(Command::from(command).spawn()?);
    let mut stdout = group.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut said = Vec::new();
    let mut reading = Box::pin(async {
        let mut buffer = [0; 4096];
        while let Ok(size @ 1..) = stdout.read(&mut buffer).await {
            said.extend(buffer.iter().take(size.min(MESSAGE_BYTES - said.len())));
        }
    });
    let status = tokio::select! {
        () = &mut reading => group.0.wait().await?,
        // Something that it left running may keep the pipe open.
        status = group.0.wait() => {
            drop(timeout(Duration::from_millis(100), &mut reading).await);
            status?
        }
    };
    drop(reading);
    Ok((status.code(), String::from_utf8_lossy(&said).into_owned()))
}
