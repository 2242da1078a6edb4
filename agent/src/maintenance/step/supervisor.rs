//! The small process that runs a step, keeps its output, ends it on time and records the result.

use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{self, Pid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::orders::{Orders, Program};
use super::{MARKER, Step, output};
use crate::maintenance::journal::{Fault, Reason};
use crate::{host, text};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// A shell's exit codes for a child that died of SIGKILL or SIGTERM.
const KILLED_CODES: [i32; 2] = [137, 143];
/// The most that a pipe can be made to hold.
const PIPE_CAPACITY: usize = 1 << 20;

/// Standard input is the step's lock.
pub fn main(dir: &Path) -> anyhow::Result<()> {
    let step = Step { dir: dir.to_owned() };
    // A session of its own keeps the daemon's terminal, and signals to its group, away.
    unistd::setsid()?;
    nix::sys::prctl::set_name(c"agent-step")?;
    let mut supervisor = Supervisor::new(dir)?;
    let orders: Orders = step.read("orders.json").context("its orders cannot be read")?;
    unistd::write(io::stdin(), format!("{}\n", std::process::id()).as_bytes())?;
    drop(fs::remove_file(dir.join("orders.json")));

    let result = match &orders.refusal {
        Some(refusal) => Err(Fault::new(Reason::Exit, refusal)),
        None => {
            orders.programs.iter().try_for_each(|program| supervisor.run(program, &orders, dir))
        }
    };
    if result.is_err() {
        // Programs such as `timeout` leave the step's process group, and would overlap its rerun.
        step.kill_orphans();
    }
    // If the step filled the disk, its result is worth waiting for.
    while let Err(error) = step.write_result(result.clone()) {
        if error.kind() == io::ErrorKind::NotFound || supervisor.is_stopping() {
            return Err(error.into());
        }
        sleep(Duration::from_secs(1));
    }
    Ok(())
}

struct Supervisor {
    stopping: Arc<AtomicBool>,
    /// Becomes readable at each signal.
    signals: UnixStream,
    output: output::Writer,
}

impl Supervisor {
    fn new(dir: &Path) -> io::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let (signals, alarm) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&stopping))?;
        }
        for signal in [SIGTERM, SIGINT, SIGHUP, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, alarm.try_clone()?)?;
        }
        Ok(Self { stopping, signals, output: output::Writer::new(dir) })
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    fn run(&mut self, program: &Program, orders: &Orders, dir: &Path) -> Result<(), Fault> {
        let Program { title, argv } = program;
        if self.is_stopping() {
            return Err(stopped(title));
        }
        let (executable, arguments) =
            argv.split_first().map_or(("", &[][..]), |(it, rest)| (it, rest));
        let mut supervise = || {
            let (pipe, writer) = io::pipe()?;
            let mut child = host::command(executable)
                .args(arguments)
                .envs(&orders.env)
                .env(MARKER, dir)
                .current_dir(&orders.work_dir)
                .process_group(0)
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()?;
            let group = Pid::from_raw(child.id().cast_signed());
            let cut_short = self.watch(group, pipe, title, orders.timeout.get());
            io::Result::Ok((cut_short, child.wait()?))
        };
        match supervise() {
            Ok((Some(fault), _)) => Err(fault),
            Ok((None, status)) => judge(title, status),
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
    ) -> Option<Fault> {
        let mut pipe = Some(pipe);
        let mut deadline = Instant::now() + timeout;
        let mut cut_short = None;
        let exit = loop {
            let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
            let exit = waitid(Id::Pid(group), flags);
            // Looked at after the exit: a script may catch a shutdown's SIGTERM and exit 0 half done.
            let stopping = self.is_stopping();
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
            self.copy_output(&mut pipe, deadline.saturating_duration_since(Instant::now()));
        };
        // A step that succeeded may have started something on purpose. Any other must not overlap
        // its own rerun.
        if cut_short.is_some() || !matches!(exit, Ok(WaitStatus::Exited(_, 0))) {
            let _ = killpg(group, Signal::SIGKILL);
        }
        // What it started may hold the pipe open for ever, so take only what is there.
        let mut left = PIPE_CAPACITY;
        while let copied @ 1.. = self.copy_output(&mut pipe, Duration::ZERO).min(left) {
            left -= copied;
        }
        cut_short
    }

    /// Waits for output or a signal, and returns the number of bytes copied.
    fn copy_output(&mut self, pipe: &mut Option<PipeReader>, patience: Duration) -> usize {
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
                self.output.write(buffer.get(..size).unwrap_or_default());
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

fn judge(title: &str, status: ExitStatus) -> Result<(), Fault> {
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
