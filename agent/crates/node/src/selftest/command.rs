//! Runs one of `selfTest.commands` on the host, and keeps what it prints.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nodekeeper_core::selftest::command::{Ending, Finished, TestCommand};
use nodekeeper_core::selftest::result::TestResult;
use nodekeeper_core::selftest::subject::TestedGpu;
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::host::capture::Capture;
use crate::host::launcher::{self, ProcessGroup};

const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// The time between SIGTERM and SIGKILL. `dcgmi` needs it to stop its test, which runs in DCGM's engine.
const GRACE: Duration = Duration::from_secs(10);
/// How long to keep reading after the command has exited, since a child of it may hold the pipes open.
const LINGER: Duration = Duration::from_secs(1);

/// Once `stop` completes, this ends the command, and returns the output of `stop`.
pub async fn run<T>(
    command: &TestCommand,
    host: &Host,
    gpus: &[TestedGpu],
    stop: impl Future<Output = T>,
) -> Result<Vec<TestResult>, T> {
    let (mut stdout, mut stderr) = (Capture::default(), Capture::default());
    let mut stopped_by = None;
    let stopped = async { stopped_by = Some(stop.await) };
    let ending = execute(command, host, &mut stdout, &mut stderr, stopped).await;
    if let Some(output) = stopped_by {
        return Err(output);
    }
    let finished = Finished {
        ending: ending.unwrap_or_else(|error| Ending::NotStarted(error.to_string())),
        stdout: &String::from_utf8_lossy(&stdout.bytes),
        stderr: &String::from_utf8_lossy(&stderr.bytes),
        is_truncated: stdout.is_truncated,
    };
    Ok(command.judge(&finished, gpus))
}

async fn execute(
    command: &TestCommand,
    host: &Host,
    stdout: &mut Capture,
    stderr: &mut Capture,
    stopped: impl Future<Output = ()>,
) -> io::Result<Ending> {
    let mut process = launcher::command(host, command.command.program());
    process
        .args(command.command.words().iter().skip(1))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let limit = command.timeout.get();
    let mut group = timeout(limit, launcher::spawn(process)).await??;
    let id = group.leader.id().map(|id| Pid::from_raw(id.cast_signed()));
    let (out, err) = (group.leader.stdout.take(), group.leader.stderr.take());
    let mut reading = std::pin::pin!(async {
        tokio::join!(stdout.read(out, MAX_OUTPUT_BYTES), stderr.read(err, MAX_OUTPUT_BYTES))
    });
    let mut ending = std::pin::pin!(wait(&mut group, id, limit, stopped));
    let ending = tokio::select! {
        _ = &mut reading => ending.await,
        ending = &mut ending => {
            drop(timeout(LINGER, reading).await);
            ending
        }
    };
    // What the command has left running would keep the GPUs from the node's work.
    signal(id, Signal::SIGKILL);
    ending
}

async fn wait(
    group: &mut ProcessGroup,
    id: Option<Pid>,
    limit: Duration,
    stopped: impl Future<Output = ()>,
) -> io::Result<Ending> {
    let ending = tokio::select! {
        status = group.leader.wait() => return Ok(status?.code().map_or(Ending::Signalled, Ending::Exited)),
        () = sleep(limit) => Ending::TimedOut,
        () = stopped => Ending::Signalled,
    };
    signal(id, Signal::SIGTERM);
    drop(timeout(GRACE, group.leader.wait()).await);
    Ok(ending)
}

fn signal(group: Option<Pid>, signal: Signal) {
    if let Some(group) = group {
        let _ = killpg(group, signal);
    }
}
