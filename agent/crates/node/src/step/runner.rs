//! Runs one program in a process group of its own, passes on its output, and ends it on time.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use nodekeeper_core::job::journal::{Failure, FailureReason};
use nodekeeper_core::text;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use crate::host::mounts;

pub const NO_TIMEOUT: Duration = Duration::from_hours(366 * 24);
/// How long a program has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// How long output is waited for after a program has exited, if another process has its pipe open.
const LINGER: Duration = Duration::from_secs(2);
/// A shell's exit codes for a child that died of SIGKILL or SIGTERM.
const KILLED_CODES: [i32; 2] = [137, 143];
/// The most that a pipe can be made to hold.
const PIPE_CAPACITY: usize = 1 << 20;

type Sink<'a> = &'a mut dyn FnMut(&[u8]);

/// What becomes of the running program when this process gets SIGTERM, SIGINT or SIGHUP. No further
/// program is started either way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnStop {
    Terminate,
    LetFinish,
}

/// Why the runner ended a program.
#[derive(Clone, Copy)]
enum Termination {
    Stopped,
    TimedOut,
}

pub struct Runner {
    on_stop: OnStop,
    stopping: Arc<AtomicBool>,
    /// This socket becomes readable at each signal, which ends a wait for output.
    signals: UnixStream,
}

impl Runner {
    pub fn new(on_stop: OnStop) -> io::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let (signals, signal_writer) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&stopping))?;
        }
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, signal_writer.try_clone()?)?;
        }
        Ok(Self { on_stop, stopping, signals })
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    /// Runs `command` to its end, and gives its output to `sink`. An error means that it did not
    /// start, or that it was terminated for its timeout or for a signal to this process.
    pub fn run(
        &mut self,
        command: Command,
        title: &str,
        timeout: Duration,
        sink: Sink,
    ) -> Result<ExitStatus, Failure> {
        if self.is_stopping() {
            return Err(stopped(title));
        }
        // A script that runs no program from its working folder does without this, so it is not fatal.
        if let Some(Err(error)) = command.get_current_dir().map(mounts::allow_exec) {
            sink(format!("warning: {error:#}\n").as_bytes());
        }
        let executable = command.get_program().display().to_string();
        let cannot_run = |error| {
            Failure::new(
                FailureReason::Exit,
                format!("{title} could not run {executable}: {error}"),
            )
        };
        let (mut child, pipe) = spawn_in_own_group(command).map_err(cannot_run)?;
        let termination = self.watch(Pid::from_raw(child.id().cast_signed()), pipe, timeout, sink);
        let status = child.wait().map_err(cannot_run)?;
        match termination {
            None => Ok(status),
            Some(Termination::Stopped) => Err(stopped(title)),
            Some(Termination::TimedOut) => {
                let timeout = text::brief(timeout);
                Err(Failure::new(
                    FailureReason::Timeout,
                    format!("{title} timed out after {timeout}"),
                ))
            }
        }
    }

    /// Copies output until the leader of the process group has exited, and returns why the group was
    /// terminated, if it was. Termination is SIGTERM, and SIGKILL after [`GRACE`].
    ///
    /// The leader is left unreaped, so that the group's id cannot be reused while it is signalled.
    fn watch(
        &mut self,
        group: Pid,
        pipe: PipeReader,
        timeout: Duration,
        sink: Sink,
    ) -> Option<Termination> {
        let mut pipe = Some(pipe);
        let mut deadline = Instant::now() + timeout;
        let mut termination = None;
        let exit = loop {
            let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
            let exit = waitid(Id::Pid(group), flags);
            // A stop counts even if the program has exited: a script may catch a shutdown's SIGTERM and
            // exit 0 with its work half done.
            let must_stop = self.is_stopping() && self.on_stop == OnStop::Terminate;
            let has_exited = exit != Ok(WaitStatus::StillAlive);
            let is_overdue = !has_exited && Instant::now() >= deadline;
            if termination.is_none() && (must_stop || is_overdue) {
                let _ = killpg(group, Signal::SIGTERM);
                termination =
                    Some(if must_stop { Termination::Stopped } else { Termination::TimedOut });
                deadline = Instant::now() + GRACE;
            } else if is_overdue {
                let _ = killpg(group, Signal::SIGKILL);
                deadline = Instant::now() + GRACE;
            }
            if has_exited {
                break exit;
            }
            self.copy_output(&mut pipe, deadline.saturating_duration_since(Instant::now()), sink);
        };
        if termination.is_none() && matches!(exit, Ok(WaitStatus::Exited(..))) {
            self.copy_late_output(&mut pipe, sink);
        }
        // A program that succeeded may have left a process running on purpose. What any other left
        // must not overlap its rerun.
        if termination.is_some() || !matches!(exit, Ok(WaitStatus::Exited(_, 0))) {
            let _ = killpg(group, Signal::SIGKILL);
        }
        // A process that is left may hold the pipe open for ever, so take only what is in it.
        let mut copied = 0;
        while copied < PIPE_CAPACITY {
            match self.copy_output(&mut pipe, Duration::ZERO, sink) {
                0 => break,
                size => copied += size,
            }
        }
        termination
    }

    /// Copies output until its end, for at most [`LINGER`]. After `exec > >(tee log)` a script exits
    /// before its last lines have passed through `tee`.
    fn copy_late_output(&mut self, pipe: &mut Option<PipeReader>, sink: Sink) {
        let deadline = Instant::now() + LINGER;
        while pipe.is_some()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.copy_output(pipe, left, sink);
        }
    }

    /// Waits up to `timeout` for output or a signal, and returns the number of bytes copied. At the
    /// end of the output, `pipe` becomes `None`.
    fn copy_output(
        &mut self,
        pipe: &mut Option<PipeReader>,
        timeout: Duration,
        sink: Sink,
    ) -> usize {
        let mut polled = vec![PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        if let Some(pipe) = &*pipe {
            polled.push(PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        }
        let _ = poll(&mut polled, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX));
        let has_output = polled.get(1).and_then(PollFd::any).unwrap_or(false);
        let mut buffer = [0; 16 * 1024];
        // Empty the socket, so that only the next signal ends the next wait.
        drop(self.signals.read(&mut buffer));
        if !has_output {
            return 0;
        }
        let Some(Ok(size)) = pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) else { return 0 };
        if size == 0 {
            *pipe = None;
        } else {
            sink(buffer.get(..size).unwrap_or_default());
        }
        size
    }
}

/// Returns the child, and one pipe that has both its standard output and its standard error.
///
/// `command` is consumed because it holds the pipe's write end, which would keep the pipe open.
fn spawn_in_own_group(mut command: Command) -> io::Result<(Child, PipeReader)> {
    let (reader, writer) = io::pipe()?;
    let child = command.process_group(0).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    Ok((child, reader))
}

fn stopped(title: &str) -> Failure {
    Failure::new(FailureReason::Killed, format!("{title} was told to stop"))
}

/// Turns any exit status but 0 into a failure, which tells a killed program from one that failed.
pub fn check_status(title: &str, status: ExitStatus) -> Result<(), Failure> {
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => {
            let reason = if KILLED_CODES.contains(&code) {
                FailureReason::Killed
            } else {
                FailureReason::Exit
            };
            Err(Failure::new(reason, format!("{title} exited with {code}")))
        }
        None => {
            let signal = status.signal().and_then(|number| Signal::try_from(number).ok());
            let signal = signal.map_or("a signal", Signal::as_str);
            Err(Failure::new(FailureReason::Killed, format!("{title} died of {signal}")))
        }
    }
}

/// The error for a step that was killed, which does not count as its own failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Killed(pub String);

/// For a program that runs others as a step: the error keeps "killed" apart from "failed".
pub fn error_of(failure: Failure) -> anyhow::Error {
    if failure.reason == FailureReason::Killed {
        Killed(failure.detail).into()
    } else {
        anyhow::Error::msg(failure.detail)
    }
}
