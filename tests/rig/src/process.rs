//! Processes that a test starts. Each is killed when it is dropped.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait_for;

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// If set, the process's output is not shown when a test fails.
    quiet: bool,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_reading(command, Stdio::null())
    }

    pub fn start_reading(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let sink = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        command.stdin(input).stdout(sink(&stdout)).stderr(sink(&stderr));
        Self { child: command.spawn().unwrap(), stdout, stderr, quiet: false }
    }

    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(self.stdout.path())
    }

    pub fn stderr(&self) -> String {
        read(self.stderr.path())
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = wait_for("a process to end", || {
            self.child.try_wait().unwrap().ok_or_else(|| self.stdout() + &self.stderr())
        });
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn end_with(self, with: Signal) -> Finished {
        signal(self.pid(), with);
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
        if std::thread::panicking() && !self.quiet {
            eprintln!("--- process {}:\n{}{}", self.pid(), self.stdout(), self.stderr());
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// Whether the process is running. A zombie is not.
pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
