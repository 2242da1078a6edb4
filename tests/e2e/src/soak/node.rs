//! A machine with a small disk and a wall clock of its own, in a private mount namespace.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rig::{Machine, Process, built, wait_until_precisely};
use serde_json::json;

const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";

pub struct Node {
    pub machine: Machine,
    daemon: Option<Process>,
    /// The mount namespace. Only this thread's processes are in it, so it identifies them.
    namespace: PathBuf,
    boots: usize,
}

impl Node {
    /// Permanently moves the calling thread into a new mount namespace.
    pub fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let machine = Machine::with_gpus(2);
        let script =
            "mount --make-rprivate /; mkdir state; mount -t tmpfs -o size=12m,mode=755 none state";
        Process::start(machine.program("sh").args(["-ec", script])).finish().exited(0);
        machine.configure(json!({
            "health": {"expect": {"gpus": 2}},
            "maintenance": super::job::maintenance_settings(),
        }));
        let namespace = fs::read_link("/proc/thread-self/ns/mnt").unwrap();
        let mut node = Self { machine, daemon: None, namespace, boots: 0 };
        node.power_off();
        node.start_daemon();
        node.daemon = node.daemon.take().map(|daemon| node.machine.await_daemon(daemon));
        node
    }

    /// Starts the daemon without waiting for it, so that the next disruption can hit its start-up.
    pub fn start_daemon(&mut self) {
        let mut command = self.machine.agent("run");
        command.env("LD_PRELOAD", built("libfake_clock.so"));
        self.daemon = Some(Process::start(command.env("FAKE_CLOCK", self.machine.path("clock"))));
    }

    pub fn stop_daemon(&mut self, with: Signal) {
        self.assert_daemon_runs();
        let mut daemon = self.daemon.take().unwrap();
        rig::signal(daemon.pid(), with);
        wait_until_precisely("the daemon to end", || daemon.has_ended());
    }

    /// Fails if the daemon has ended by itself.
    pub fn assert_daemon_runs(&mut self) {
        assert!(!self.daemon.as_mut().unwrap().has_ended(), "the daemon has exited");
    }

    /// Kills every process, and changes the boot id.
    pub fn power_off(&mut self) {
        self.kill_all();
        self.boots += 1;
        self.machine.write(BOOT_ID, self.boot());
    }

    pub fn boot(&self) -> String {
        format!("boot-{}", self.boots)
    }

    fn kill_all(&mut self) {
        self.daemon = None;
        wait_until_precisely("every process to die", || {
            let left = self.processes();
            for (pid, _) in &left {
                let _ = kill(*pid, Signal::SIGKILL);
            }
            left.is_empty()
        });
    }

    /// Kills a process whose command line has `words`, if there is one just now.
    pub fn kill(&self, words: &str, with: Signal) -> bool {
        let mut victims = self.processes().into_iter().filter(|(_, line)| line.contains(words));
        victims.any(|(pid, _)| kill(pid, with).is_ok())
    }

    /// The processes in this node's namespace, each with its command line.
    fn processes(&self) -> Vec<(Pid, String)> {
        let ours = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
            fs::read_link(entry.path().join("ns/mnt"))
                .ok()
                .filter(|namespace| *namespace == self.namespace)?;
            let line = fs::read_to_string(entry.path().join("cmdline")).ok()?;
            (pid != Pid::this()).then(|| (pid, line.replace('\0', " ")))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }

    /// Fills the disk except for `spare_pages`, so that it runs out at a different write each time.
    pub fn fill_disk(&self, spare_pages: u64) {
        let mut filler = File::create(self.machine.path("state/filler")).unwrap();
        let full = io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        filler
            .set_len(filler.metadata().unwrap().len().saturating_sub(spare_pages * 4096))
            .unwrap();
    }

    pub fn free_disk(&self) {
        drop(fs::remove_file(self.machine.path("state/filler")));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let history = self.machine.read("state/history.jsonl");
            let latest: Vec<_> = history.lines().rev().take(40).collect();
            eprintln!("--- history, latest first:\n{}", latest.join("\n"));
            eprintln!("--- trace:\n{}", self.machine.read("trace"));
            eprintln!("--- journal:\n{}", self.machine.read("state/journal.json"));
        }
        self.kill_all();
        drop(self.machine.program("umount").args(["--lazy", "state"]).status());
    }
}
