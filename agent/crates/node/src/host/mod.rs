//! The machine under the agent: its boot, its clocks, and running programs on it.

pub(crate) mod blocking;
pub(crate) mod capture;
pub mod clock;
pub mod document;
pub(crate) mod enter;
pub mod files;
pub mod launcher;
pub(crate) mod lock_holder;
pub(crate) mod mounts;
pub(crate) mod parent;
pub(crate) mod probe_command;
pub mod root;
pub mod trust;

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, ensure};
use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};
use nodekeeper_core::model::time::BootId;
use procfs_core::{FromRead, Uptime};
use serde::{Deserialize, Serialize};

/// The variables that systemd sets for the daemon alone. A child could use them to act in its name.
const SYSTEMD_VARIABLES: [&str; 7] = [
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "JOURNAL_STREAM",
    "RUNTIME_DIRECTORY",
    "STATE_DIRECTORY",
    "SYSTEMD_EXEC_PID",
];

/// Without these, `systemctl reboot` turns into a kexec if a kernel is loaded, and into a soft reboot
/// if a root is mounted at `/run/nextroot`. Neither resets a device or loads new firmware.
const FULL_REBOOT: [(&str, &str); 2] =
    [("SYSTEMCTL_SKIP_AUTO_KEXEC", "1"), ("SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT", "1")];

/// The config section `host`: where the agent finds the host's filesystems and kernel log.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    pub root: PathBuf,
    pub sysfs: PathBuf,
    pub procfs: PathBuf,
    pub kmsg: PathBuf,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            root: "/".into(),
            sysfs: "/sys".into(),
            procfs: "/proc".into(),
            kmsg: "/dev/kmsg".into(),
        }
    }
}

impl Host {
    pub fn boot_id(&self) -> anyhow::Result<BootId> {
        let path = self.procfs.join("sys/kernel/random/boot_id");
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(!text.trim().is_empty(), "{} is empty", path.display());
        Ok(BootId(text.trim().to_owned()))
    }

    /// The uptime according to `procfs`, which a test can make up, unlike [`clock::uptime`].
    pub fn since_boot(&self) -> Option<Duration> {
        let seconds = Uptime::from_file(self.procfs.join("uptime")).ok()?.uptime;
        Duration::try_from_secs_f64(seconds).ok()
    }

    /// Whether `procfs` is the kernel's own. A made-up machine must never act on the real one.
    pub fn is_real(&self) -> bool {
        statfs(&self.procfs).is_ok_and(|stat| stat.filesystem_type() == PROC_SUPER_MAGIC)
    }

    pub fn runs_systemd(&self) -> bool {
        fs::read_to_string(self.procfs.join("1/comm")).is_ok_and(|name| name.trim() == "systemd")
    }

    /// Whether the host is known not to have this program, which is a path or a name on `PATH`.
    pub fn lacks_program(&self, program: &str) -> bool {
        matches!(root::Root(&self.root).program(program), Ok(None))
    }

    /// Whether the host is shutting down. This asks systemd itself, because logind does not hear of
    /// every shutdown. No answer in time counts as no.
    pub fn is_shutting_down(&self) -> bool {
        const TIMEOUT: Duration = Duration::from_secs(5);
        if !self.runs_systemd() {
            return false;
        }
        let mut systemctl = self.command("systemctl");
        systemctl.arg("is-system-running").stdout(Stdio::piped()).stderr(Stdio::null());
        let Ok(mut child) = systemctl.spawn() else { return false };
        let (sender, answer) = mpsc::channel();
        if let Some(stdout) = child.stdout.take() {
            drop(thread::Builder::new().spawn(move || sender.send(io::read_to_string(stdout))));
        }
        let state = answer.recv_timeout(TIMEOUT);
        drop(child.kill());
        drop(child.wait());
        matches!(state, Ok(Ok(state)) if state.trim() == "stopping")
    }

    /// Syncs the host's root filesystem and the one that holds `other`, so that what finished steps
    /// wrote survives a power cut.
    pub fn flush(&self, other: &Path) -> anyhow::Result<()> {
        for path in [&self.root, other] {
            files::sync_filesystem(path)
                .with_context(|| format!("cannot flush the filesystem of {}", path.display()))?;
        }
        Ok(())
    }

    /// A command that runs on the host, even when the agent is in a container.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = command(program);
        if self.root != Path::new("/") {
            enter::on_exec(&mut command, &self.root);
        }
        command
    }
}

/// A command that runs in the agent's own namespaces, with no input. Any reboot that it asks
/// `systemctl` for is a full one.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).envs(FULL_REBOOT);
    for variable in SYSTEMD_VARIABLES {
        command.env_remove(variable);
    }
    command
}

/// This program, by a name that still works after an upgrade has replaced the file.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// This program, by a name that works for other processes too, and on a host that lacks a pod's files.
pub(crate) fn own_program_by_pid() -> String {
    format!("/proc/{}/exe", std::process::id())
}

/// A [`command`] that runs this program, which `ps` then shows as `agent`.
pub fn own_command() -> Command {
    let mut command = command(OWN_PROGRAM);
    command.arg0("agent");
    command
}
