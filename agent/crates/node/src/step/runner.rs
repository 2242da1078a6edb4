//! Runs one program in a process group of its own, passes on its output, and ends it on time.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use nodekeeper_core::job::journal::{Fault, Reason};
use nodekeeper_core::text;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

pub const NO_TIMEOUT: Duration = Duration::from_hours(366 * 24);
/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// A shell's exit codes for a child that died of SIGKILL or SIGTERM.
const KILLED_CODES: [i32; 2] = [137, 143];
/// The most that a pipe can be made to hold.
const PIPE_CAPACITY: usize = 1 << 20;

type Sink<'a> = &'a mut dyn FnMut(&[u8]);

/// What becomes of the running program when we are told to stop. No other is started either way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnStop {
    End,
    LetFinish,
}

pub struct Runner {
    on_stop: OnStop,
    stopping: Arc<AtomicBool>,
    /// Becomes readable at each signal.
    signals: UnixStream,
}

impl Runner {
    pub fn new(on_stop: OnStop) -> io::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let (signals, alarm) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&stopping))?;
        }
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, alarm.try_clone()?)?;
        }
        Ok(Self { on_stop, stopping, signals })
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    /// An error means that it did not start, or was cut short.
    pub fn run(
        &mut self,
        mut command: Command,
        title: &str,
        timeout: Duration,
        sink: Sink,
    ) -> Result<ExitStatus, Fault> {
        if self.is_stopping() {
            return Err(stopped(title));
        }
        let executable = command.get_program().display().to_string();
        let supervise = || {
            let (pipe, writer) = io::pipe()?;
            let mut child =
                command.process_group(0).stdout(writer.try_clone()?).stderr(writer).spawn()?;
            // It holds our ends of the pipe.
            drop(command);
            let cut_short =
                self.watch(Pid::from_raw(child.id().cast_signed()), pipe, title, timeout, sink);
            io::Result::Ok((cut_short, child.wait()?))
        };
        match supervise() {
            Ok((cut_short, status)) => cut_short.map_or(Ok(status), Err),
            Err(error) => Err(Fault::new(
                Reason::Exit,
                format!("{title} could not run {executable}: {error}"),
            )),
        }
    }

    /// Copies output until the group's leader has exited, and says why if we cut it short. The
    /// leader is left unreaped, so that the group's number cannot pass to a stranger meanwhile.
    fn watch(
        &mut self,
        group: Pid,
        pipe: PipeReader,
        title: &str,
        timeout: Duration,
        sink: Sink,
    ) -> Option<Fault> {
        let mut pipe = Some(pipe);
        let mut deadline = Instant::now() + timeout;
        let mut cut_short = None;
        let exit = loop {
            let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
            let exit = waitid(Id::Pid(group), flags);
            // Looked at after the exit: a script may catch a shutdown's SIGTERM and exit 0 half done.
            let stopping = self.is_stopping() && self.on_stop == OnStop::End;
            let exited = exit != Ok(WaitStatus::StillAlive);
            let overdue = !exited && Instant::now() >= deadline;
            if overdue || (stopping && cut_short.is_none()) {
                let _ = killpg(
                    group,
                    if cut_short.is_some() { Signal::SIGKILL } else { Signal::SIGTERM },
                );
                let late = format!("{title} timed out after {}", text::brief(timeout));
                cut_short.get_or_insert(if stopping {
                    stopped(title)
                } else {
                    Fault::new(Reason::Timeout, late)
                });
                deadline = Instant::now() + GRACE;
            }
            if exited {
                break exit;
            }
            self.copy_output(&mut pipe, deadline.saturating_duration_since(Instant::now()), sink);
        };
        // A step that succeeded may have started something on purpose. Any other must not overlap
        // its own rerun.
        if cut_short.is_some() || !matches!(exit, Ok(WaitStatus::Exited(_, 0))) {
            let _ = killpg(group, Signal::SIGKILL);
        }
        // What it started may hold the pipe open for ever, so take only what is there.
        let mut left = PIPE_CAPACITY;
        while let copied @ 1.. = self.copy_output(&mut pipe, Duration::ZERO, sink).min(left) {
            left -= copied;
        }
        cut_short
    }

    /// Waits for output or a signal, and returns the number of bytes copied.
    fn copy_output(
        &mut self,
        pipe: &mut Option<PipeReader>,
        patience: Duration,
        sink: Sink,
    ) -> usize {
        let sources = [Some(self.signals.as_fd()), pipe.as_ref().map(AsFd::as_fd)];
        let mut polled: Vec<_> =
            sources.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(&mut polled, PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX));
        let has_output = polled.get(1).and_then(PollFd::any).unwrap_or(false);
        let mut buffer = [0; 16 * 1024];
        drop(self.signals.read(&mut buffer));
        match pipe.as_mut().filter(|_| has_output).map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(0)) => *pipe = None,
            Some(Ok(size)) => {
                sink(buffer.get(..size).unwrap_or_default());
                return size;
            }
            Some(Err(_)) | None => {}
        }
        0
    }
}

fn stopped(title: &str) -> Fault {
    Fault::new(Reason::Killed, format!("{title} was told to stop"))
}

pub fn judge(title: &str, status: ExitStatus) -> Result<(), Fault> {
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => {
            let reason = if KILLED_CODES.contains(&code) { Reason::Killed } else { Reason::Exit };
            Err(Fault::new(reason, format!("{title} exited with {code}")))
        }
        None => {
            let signal = status.signal().and_then(|number| Signal::try_from(number).ok());
            let signal = signal.map_or("a signal", Signal::as_str);
            Err(Fault::new(Reason::Killed, format!("{title} died of {signal}")))
        }
    }
}
