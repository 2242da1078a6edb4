//! A folder that holds a config, a sysfs, a procfs and a state folder.
//!
//! Its reboot and service commands only add a line to the trace.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Finished, Process, built, has, is_alive, merge, rollout, wait_for, wait_until};

pub const NOBODY: u32 = 65_534;

pub struct Machine {
    dir: TempDir,
}

impl Machine {
    #[expect(clippy::new_without_default, reason = "it makes a folder, which a default should not")]
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir();
        let machine = Self { dir: dir.unwrap() };
        fs::create_dir_all(machine.path("sys/devices")).unwrap();
        machine.write("proc/sys/kernel/random/boot_id", "boot-\n");
        machine.write("proc/uptime", "86400.00 1.00\n");
        machine.write("kmsg", "");
        machine.write("config.yaml", "{}");
        machine.configure(json!({
            "nodeName": "gpu-07",
            "stateDir": "state",
            "socket": "agent.sock",
            "host": {"sysfs": "sys", "procfs": "proc", "kmsg": "kmsg"},
            "health": {"nvmlLibrary": "libnvidia-ml.so.1"},
            "maintenance": {
                "rebootCommand": ["sh", "-c", r#"echo reboot >> "$MACHINE/trace""#],
                "serviceCommand": ["sh", "-c", r#"echo restart "$@" >> "$MACHINE/trace""#, "sh"],
            },
        }));
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Replaces the file atomically, since an agent may be reading it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let staged = self.path("staged");
        fs::write(&staged, contents).unwrap();
        fs::set_permissions(&staged, Permissions::from_mode(0o644)).unwrap();
        fs::rename(staged, path).unwrap();
    }

    /// Another process makes the file, since one that we had open for writing could not be run at once.
    pub fn write_script(&self, name: &str, script: &str) {
        self.write("staged-script", script);
        Process::start(self.program("install").args(["-D", "staged-script", name]))
            .finish()
            .exited(0);
    }

    pub fn remove(&self, name: &str) {
        let path = self.path(name);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    pub fn configure(&self, settings: Value) {
        self.edit_json("config.yaml", |config| merge(config, settings));
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = serde_json::from_str(&self.read(name)).unwrap();
        edit(&mut value);
        self.write(name, value.to_string());
    }

    /// `program`, with an environment that leads only to this machine.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.env_clear().current_dir(self.dir.path()).env("PATH", path);
        command.env("HOME", self.path("home")).env("MACHINE", self.dir.path());
        command.env("NODEKEEPER_CONFIG", self.path("config.yaml"));
        command.env("FAKE_NVML", self.path("nvml.json"));
        command.env("FAKE_CUDA", self.path("cuda.json"));
        command
    }

    /// Has this machine run another build of the agent, or the usual one again.
    pub fn install_agent(&self, program: &Path) {
        drop(fs::remove_file(self.path("installed-agent")));
        symlink(program, self.path("installed-agent")).unwrap();
    }

    /// The agent's command on this machine. `arguments` are split at spaces.
    pub fn agent(&self, arguments: &str) -> Command {
        let installed = fs::read_link(self.path("installed-agent"));
        let mut command = self.program(installed.unwrap_or_else(|_| built("agent")));
        command.args(arguments.split(' '));
        command
    }

    /// The agent's command as an unprivileged user. It runs a copy, since that user may not reach
    /// target/.
    pub fn agent_as_nobody(&self, arguments: &str) -> Command {
        let copy = self.path("agent");
        if !copy.exists() {
            // Copied by another process: a file that we had open for writing could not be run.
            assert!(Command::new("cp").arg(built("agent")).arg(&copy).status().unwrap().success());
        }
        let mut command = self.program(copy);
        command.args(arguments.split(' ')).uid(NOBODY).gid(NOBODY);
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::start(&mut self.agent(arguments))
    }

    /// Starts a command whose wall clock is the one that [`Self::set_clock`] sets.
    pub fn start_on_own_clock(&self, arguments: &str) -> Process {
        let mut command = self.agent(arguments);
        command.env("LD_PRELOAD", built("libfake_clock.so")).env("FAKE_CLOCK", self.path("clock"));
        Process::start(&mut command)
    }

    pub fn set_clock(&self, hours_ahead: i64) {
        self.write("clock", (hours_ahead * 3600).to_string());
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    #[track_caller]
    pub fn daemon(&self) -> Process {
        self.await_daemon(self.start("run"))
    }

    #[track_caller]
    pub fn await_daemon(&self, mut daemon: Process) -> Process {
        wait_until("the daemon to answer", || {
            assert!(!daemon.has_ended(), "the daemon has exited");
            self.status()["daemon"] == "running"
        });
        daemon
    }

    pub fn write_rollout(&self, packages: &[Value]) {
        self.write("rollout.yaml", rollout("r", packages).to_string());
    }

    /// Applies the packages as the Rollout `r`, and waits.
    #[track_caller]
    pub fn apply(&self, packages: &[Value]) -> Finished {
        self.write_rollout(packages);
        self.run("apply -f rollout.yaml --allow-interrupt")
    }

    /// Applies the packages as a Rollout with `includeQuarantined`, and waits.
    #[track_caller]
    pub fn apply_including_quarantined(&self, name: &str, packages: &[Value]) -> Finished {
        let mut rollout = rollout(name, packages);
        rollout["spec"]["includeQuarantined"] = true.into();
        self.write("included.yaml", rollout.to_string());
        self.run("apply -f included.yaml")
    }

    /// Submits the packages to the daemon as the Rollout `r`, without waiting.
    #[track_caller]
    pub fn submit(&self, packages: &[Value]) {
        self.write_rollout(packages);
        self.run("apply -f rollout.yaml --allow-interrupt --no-wait").exited(0);
    }

    pub fn status(&self) -> Value {
        self.run("status -o json").json()
    }

    /// Returns the first status that has `pattern`.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn await_status(&self, pattern: Value) -> Value {
        wait_for(&pattern.to_string(), || {
            let status = self.status();
            if has(&status, &pattern) { Ok(status) } else { Err(format!("{status:#}")) }
        })
    }

    /// Waits until a package matches `pattern`, and returns the status's `maintenance` object.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn await_package(&self, pattern: Value) -> Value {
        self.await_status(json!({"maintenance": {"packages": [pattern]}}))["maintenance"].take()
    }

    #[track_caller]
    pub fn await_done(&self) {
        let done = json!({"stage": "verify", "state": "complete", "reason": null, "failed": false});
        self.await_status(json!({"maintenance": {
            "holdsSlot": false, "job": null, "queued": [], "waitingFor": null, "packages": [done],
        }}));
    }

    pub fn history(&self) -> Value {
        self.run("history -o json").exited(0).json()["events"].take()
    }

    pub fn trace(&self) -> Vec<String> {
        self.read("trace").lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn await_trace(&self, lines: usize) {
        wait_for("the trace to grow", || {
            if self.trace().len() >= lines { Ok(()) } else { Err(self.read("trace")) }
        });
    }

    pub fn open_gate(&self) {
        self.write("gate", "");
    }

    pub fn pid(&self, name: &str) -> u32 {
        self.read(name).trim().parse().unwrap()
    }

    /// The process ids of the running supervisors, found by the locks that they hold.
    pub fn supervisors(&self) -> Vec<u32> {
        let steps = fs::read_dir(self.path("state/steps")).into_iter().flatten().flatten();
        let holder = |step: fs::DirEntry| {
            let lock = step.path().join("lock");
            File::open(&lock).ok()?.try_lock_shared().err()?;
            fs::read_to_string(lock).ok()?.trim().parse().ok()
        };
        steps.filter_map(holder).collect()
    }

    /// Simulates a power cut: kills the daemon and any gated step, and changes the boot id.
    pub fn power_cycle(&self, daemon: Process) {
        drop(daemon);
        for supervisor in self.supervisors() {
            let _ = kill(Pid::from_raw(supervisor.cast_signed()), Signal::SIGKILL);
            wait_until("the supervisor to die", || !is_alive(supervisor));
            if let Ok(step) = self.read("step.pid").trim().parse() {
                let _ = killpg(Pid::from_raw(step), Signal::SIGKILL);
            }
        }
        let file = "proc/sys/kernel/random/boot_id";
        self.write(file, format!("{}x\n", self.read(file).trim()));
    }

    /// Waits for the `nth` call of the reboot command, then reboots: a new boot id, an empty kernel
    /// log and a new daemon.
    #[track_caller]
    pub fn perform_reboot(&self, nth: usize, daemon: Process) -> Process {
        wait_for("the reboot command", || {
            if self.reboots() == nth { Ok(()) } else { Err(self.status().to_string()) }
        });
        self.power_cycle(daemon);
        self.write("kmsg", "");
        self.daemon()
    }

    pub fn reboots(&self) -> usize {
        self.trace().iter().filter(|line| *line == "reboot").count()
    }

    /// Returns the `maintenance` object once `waitingFor` says `part`.
    #[track_caller]
    pub fn await_waiting(&self, part: &str) -> Value {
        wait_for(part, || {
            let view = self.status()["maintenance"].take();
            let says = view["waitingFor"].as_str().is_some_and(|reason| reason.contains(part));
            if says { Ok(view) } else { Err(format!("{view:#}")) }
        })
    }

    #[track_caller]
    pub fn await_idle(&self) {
        let idle = json!({"holdsSlot": false, "job": null, "queued": [], "waitingFor": null});
        self.await_status(json!({"maintenance": idle}));
        wait_until("the request to end", || self.status()["maintenance"]["request"].is_null());
    }

    /// Makes this look like a host whose systemd is in `state`.
    pub fn set_systemd_state(&self, state: &str) {
        self.write("systemd-state", state);
        self.write("proc/1/comm", "systemd\n");
        if !self.path("bin/systemctl").exists() {
            let body = r#"[ "$*" = is-system-running ] || echo "systemctl $*" >> "$MACHINE/trace"; cat "$MACHINE/systemd-state""#;
            self.write_script("bin/systemctl", &format!("#!/bin/sh\n{body}\n"));
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for supervisor in self.supervisors() {
            let _ = kill(Pid::from_raw(supervisor.cast_signed()), Signal::SIGTERM);
        }
    }
}
