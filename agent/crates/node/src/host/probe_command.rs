//! Runs a command on the host for its exit code, such as a custom check, with a timeout.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::text::brief;
use tokio::time::timeout;

use super::capture::Capture;
use super::{Host, launcher};

const MAX_OUTPUT_BYTES: usize = 256;
/// How long to keep reading after the command has exited, since a child of it may hold the pipe open.
const OUTPUT_GRACE: Duration = Duration::from_millis(100);

/// Returns the exit code, unless a signal ended the command, and the start of its output.
pub async fn run(
    host: &Host,
    argv: &Argv,
    limit: Duration,
) -> Result<(Option<i32>, String), String> {
    timeout(limit, execute(host, argv))
        .await
        .map_err(|_| format!("the command timed out after {}", brief(limit)))?
        .map_err(|error| format!("the command did not run: {error}"))
}

async fn execute(host: &Host, argv: &Argv) -> io::Result<(Option<i32>, String)> {
    let (program, arguments) = argv.words().split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = launcher::command(host, program);
    command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut group = launcher::spawn(command).await?;
    let mut output = Capture::default();
    let mut reading = Box::pin(output.read(group.leader.stdout.take(), MAX_OUTPUT_BYTES));
    let status = tokio::select! {
        () = &mut reading => group.leader.wait().await?,
        status = group.leader.wait() => {
            drop(timeout(OUTPUT_GRACE, &mut reading).await);
            status?
        }
    };
    drop(reading);
    Ok((status.code(), String::from_utf8_lossy(&output.bytes).into_owned()))
}
