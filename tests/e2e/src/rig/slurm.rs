//! A real slurmctld and slurmd on loopback, with the one node `gpu-07`.

use std::path::PathBuf;
use std::process::Command;

use nix::time::{ClockId, clock_gettime};
use serde_json::json;

use super::{Finished, Machine, Process, free_port, needs, needs_mounts, repository, wait_for};

pub struct Slurm {
    slurmd: Option<Process>,
    controller: Option<Process>,
    release: Release,
    files: Machine,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// The one in this machine's Debian: 22.05 in Debian 12.
    Native,
    /// From Debian 13. Its node has one GPU.
    V24_11,
}

const PROGRAMS: [&str; 7] = [
    "bin/sbatch",
    "bin/scancel",
    "bin/scontrol",
    "bin/squeue",
    "sbin/slurmctld-wlm",
    "sbin/slurmd-wlm",
    "sbin/slurmstepd-wlm",
];

impl Release {
    fn unpacked(self, path: &str) -> PathBuf {
        let folder = if self == Self::Native { "slurm" } else { "slurm-24.11" };
        repository().join("target").join(folder).join("usr").join(path)
    }

    fn libraries(self) -> String {
        self.unpacked(&format!("lib/{}-linux-gnu", std::env::consts::ARCH)).display().to_string()
    }

    /// A script that runs `program` with the libraries of its release.
    fn wrapper(self, program: &str) -> String {
        let (program, libraries) = (self.unpacked(program).display().to_string(), self.libraries());
        let path = format!("{libraries}/slurm-wlm:{libraries}");
        let run = match self {
            Self::Native => format!("LD_LIBRARY_PATH={path} exec"),
            Self::V24_11 => {
                format!(r#"exec {libraries}/ld-linux-*.so.? --argv0 "$0" --library-path {path}"#)
            }
        };
        format!("#!/bin/sh\necho >> \"$0.calls\"\n{run} {program} \"$@\"\n")
    }
}

impl Slurm {
    /// `extra` is added to slurm.conf.
    pub fn start(extra: &str) -> Option<Self> {
        Self::start_release(Release::Native, extra)
    }

    pub fn start_release(release: Release, extra: &str) -> Option<Self> {
        let is_unpacked = release.unpacked("sbin/slurmstepd-wlm").exists();
        if !needs("Debian's Slurm", is_unpacked) || !needs_mounts() {
            return None;
        }
        let files = Machine::new();
        let home = files.path("").display().to_string();
        let plugins = format!("{}/slurm-wlm", release.libraries());
        let (gres_types, gres) = match release {
            Release::Native => ("", ""),
            Release::V24_11 => ("GresTypes=gpu", "Gres=gpu:1"),
        };
        let (controller, node) = (free_port(), free_port());
        let conf = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller}\n\
             SlurmdPort={node}\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
             AuthType=auth/none\nCredType=cred/none\nPluginDir={plugins}\nSlurmUser=root\n\
             ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             StateSaveLocation={home}saved\nSlurmdSpoolDir={home}spool\nMessageTimeout=5\n\
             SlurmctldPidFile={home}slurmctld.pid\nSlurmdPidFile={home}slurmd.pid\n\
             SlurmdParameters=config_overrides\nSchedulerParameters=batch_sched_delay=0\n{extra}\n\
             {gres_types}\nNodeName=gpu-07 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=1 {gres}\n\
             PartitionName=all Nodes=gpu-07 Default=YES\n"
        );
        files.write("slurm.conf", conf);
        for program in PROGRAMS {
            // Slurm 24.11 goes by the name that a program is started under.
            let name = program.rsplit_once('/').unwrap().1.trim_end_matches("-wlm");
            files.write(&format!("wrappers/{name}"), release.wrapper(program));
        }
        // Copied by another process: a file that we had open for writing could not be run.
        let script = "mkdir saved spool; cp -r wrappers bin; chmod +x bin/*";
        Process::start(files.program("sh").args(["-ec", script])).finish().exited(0);
        let mut slurm = Self { slurmd: None, controller: None, release, files };
        if release == Release::V24_11 {
            slurm.files.write("cgroup.conf", "CgroupPlugin=disabled\n");
            slurm.set_has_gpu(true);
        }
        slurm.start_controller();
        slurm.start_node(&[]);
        slurm.await_node(&["State=IDLE "]);
        Some(slurm)
    }

    /// The wrappers are first on its PATH.
    fn program(&self, program: &str) -> Command {
        let mut command = self.files.program("env");
        command.env("SLURM_CONF", self.files.path("slurm.conf")).arg(program);
        command
    }

    /// Whether slurmd finds the node's GPU when it next starts.
    pub fn set_has_gpu(&self, has_gpu: bool) {
        self.files.write("gres.conf", if has_gpu { "Name=gpu File=/dev/null\n" } else { "" });
    }

    pub fn start_controller(&mut self) {
        let mut command = self.program("slurmctld");
        self.controller = Some(Process::start(command.arg("-D")));
    }

    pub fn stop_controller(&mut self) {
        self.controller.take().unwrap().end_with(nix::sys::signal::Signal::SIGTERM);
    }

    /// slurmd looks for slurmstepd in /usr/sbin, so it gets a /usr/sbin of its own.
    fn start_node(&mut self, unshare_flags: &[&str]) {
        let script = r#"mount --bind "$0" /usr/sbin && exec slurmd -D -N gpu-07 "$@""#;
        let mut command = self.program("unshare");
        command.args(unshare_flags);
        command.args(["--mount", "sh", "-c", script]).arg(self.release.unpacked("sbin"));
        if self.release == Release::V24_11 {
            command.arg("-d").arg(self.files.path("bin/slurmstepd"));
        }
        self.slurmd = Some(Process::start(&mut command));
    }

    /// Kills slurmd, and waits until a reboot would be dated after its last response. Slurm counts
    /// whole seconds, so it may date the boot of [`Self::reboot_node`] up to 3 s back.
    pub fn stop_node(&mut self) {
        if self.slurmd.take().is_some() {
            let died = jiff::Timestamp::now().as_second();
            super::wait_until("a later second", || jiff::Timestamp::now().as_second() > died + 3);
        }
    }

    /// Restarts slurmd so that it reports a reboot that slurmctld had not asked for.
    ///
    /// A time namespace gives slurmd an uptime of over a second. `slurmd -b` would report none, which
    /// no real host does: slurmctld can then date the boot after a resume, and mark the node down.
    pub fn reboot_node(&mut self) {
        self.stop_node();
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).unwrap().tv_sec();
        let offset = format!("--boottime={}", 1 - uptime);
        self.start_node(&["--time", &offset, "--fork", "--kill-child"]);
    }

    pub fn attach(&self, machine: &Machine) {
        let [conf, bin] = ["slurm.conf", "bin"].map(|name| self.files.path(name));
        machine.configure(json!({"slurm": {"conf": conf, "binDir": bin, "nodeName": "gpu-07"}}));
    }

    pub fn scontrol(&self, arguments: &[&str]) -> Finished {
        Process::start(self.program("scontrol").args(arguments)).finish()
    }

    /// How often anyone has run `scontrol` or `squeue`.
    pub fn calls(&self) -> usize {
        let calls =
            ["scontrol", "squeue"].map(|name| self.files.read(&format!("bin/{name}.calls")));
        calls.concat().lines().count()
    }

    pub fn node(&self) -> String {
        self.scontrol(&["show", "node", "gpu-07"]).stdout
    }

    #[track_caller]
    pub fn await_node(&self, parts: &[&str]) -> String {
        wait_for(&format!("{parts:?}"), || {
            let node = self.node();
            if parts.iter().all(|part| node.contains(part)) { Ok(node) } else { Err(node) }
        })
    }

    /// Starts job 1, which runs until [`Self::end_job`].
    pub fn start_job(&self) {
        let script = "touch began; for _ in $(seq 2000); do [ -e gate ] && exit; sleep 0.1; done";
        let mut sbatch = self.program("sbatch");
        Process::start(sbatch.args(["--wrap", script])).finish().exited(0);
        super::wait_until("the job to run", || self.files.path("began").exists());
    }

    pub fn end_job(&self) {
        self.files.open_gate();
    }
}

impl Drop for Slurm {
    /// Ends the job, which is not slurmd's child and would outlive it.
    fn drop(&mut self) {
        if self.controller.is_some() && self.files.path("began").exists() {
            self.end_job();
            drop(self.program("scancel").arg("1").output());
        }
    }
}
