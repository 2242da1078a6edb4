//! A running playground, used as its welcome text says.

use std::any::Any;
use std::fs;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{Finished, Process, built, children, needs_programs, set_timeout, share_cores, wait_for};
use tempfile::TempDir;

pub struct Playground {
    process: Option<Process>,
    /// The playground's home, temporary and current folder, so that all it writes can be seen.
    outside: TempDir,
    _cores: Box<dyn Any>,
}

impl Playground {
    /// Returns once the playground is up. `None` if its programs are not installed.
    pub fn start() -> Option<Self> {
        let mut playground = Self::spawn()?;
        let process = playground.process.as_mut().unwrap();
        wait_for("the playground", || {
            assert!(!process.has_ended(), "the playground has exited");
            if process.stdout().contains("Ctrl-C") { Ok(()) } else { Err(process.stdout()) }
        });
        Some(playground)
    }

    pub fn spawn() -> Option<Self> {
        let programs = ["etcd", "kube-apiserver", "kube-scheduler", "kubectl", "helm", "git"];
        if !needs_programs(&programs) {
            return None;
        }
        // One command of a guide may wait for a whole rollout.
        set_timeout(Duration::from_mins(4));
        let (cores, outside) = (share_cores(), TempDir::new().unwrap());
        let mut playground = Self { process: None, outside, _cores: cores };
        let mut command = playground.command(built("examples/playground").to_str().unwrap());
        playground.process = Some(Process::start(command.arg("start")));
        Some(playground)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.outside.path()).env("TMPDIR", self.outside.path());
        command.current_dir(self.outside.path());
        command
    }

    /// The rest of the line of the welcome text that has `start`.
    fn printed_after(&self, start: &str) -> String {
        let welcome = self.process.as_ref().unwrap().stdout();
        welcome.split_once(start).unwrap().1.lines().next().unwrap().to_owned()
    }

    /// The address of the fleet page.
    pub fn page(&self) -> String {
        self.printed_after("http://")
    }

    /// Runs `script` in a new shell that is set up for the playground.
    #[track_caller]
    pub fn run(&self, script: &str) -> Finished {
        let script = format!("cd {} || exit\n{script}", self.printed_after("  cd "));
        Process::start(self.command("sh").args(["-ec", &script])).finish()
    }

    /// The id and the command line of each process that descends from the playground.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let mut pending = vec![self.process.as_ref().unwrap().pid()];
        let mut found = Vec::new();
        while let Some(pid) = pending.pop() {
            pending.extend(children(pid));
            found.push((
                pid,
                fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default(),
            ));
        }
        found
    }

    /// Returns how it ended, and the names of the files that it has left.
    pub fn end_with(mut self, signal: Signal) -> (Finished, Vec<String>) {
        let ended = self.process.take().unwrap().end_with(signal);
        let files = fs::read_dir(self.outside.path()).unwrap();
        (ended, files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect())
    }
}

impl Drop for Playground {
    /// SIGKILL would leave its processes writing to the folder while that is removed.
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take()
            && !process.has_ended()
        {
            process.end_with(Signal::SIGINT);
        }
    }
}
