//! A real slurmctld and slurmd on loopback, with the one node `gpu-07`.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::{Finished, Machine, Process, free_port, needs, needs_mounts, repository, wait_for};

pub struct Slurm {
    slurmd: Option<Process>,
    controller: Option<Process>,
    files: Machine,
}

fn unpacked(path: &str) -> PathBuf {
    repository().join("target/slurm/usr").join(path)
}

fn libraries() -> String {
    let folder = unpacked(&format!("lib/{}-linux-gnu", std::env::consts::ARCH));
    format!("{0}/slurm-wlm:{0}", folder.display())
}

impl Slurm {
    /// `extra` is added to slurm.conf.
    pub fn start(extra: &str) -> Option<Self> {
        if !needs("Debian's Slurm", unpacked("sbin/slurmstepd").exists()) || !needs_mounts() {
            return None;
        }
        let files = Machine::new();
        let (home, libraries) = (files.path("").display().to_string(), libraries());
        let plugins = libraries.split(':').next().unwrap();
        let (controller, node) = (free_port(), free_port());
        let conf = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller}\n\
             SlurmdPort={node}\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
             AuthType=auth/none\nCredType=cred/none\nPluginDir={plugins}\nSlurmUser=root\n\
             ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             StateSaveLocation={home}saved\nSlurmdSpoolDir={home}spool\nMessageTimeout=5\n\
             SlurmctldPidFile={home}slurmctld.pid\nSlurmdPidFile={home}slurmd.pid\n\
             SlurmdParameters=config_overrides\nSchedulerParameters=batch_sched_delay=0\n{extra}\n\
             NodeName=gpu-07 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=1\n\
             PartitionName=all Nodes=gpu-07 Default=YES\n"
        );
        files.write("slurm.conf", conf);
        // Written by another process: a file that we had open for writing could not be run.
        let script = r#"mkdir bin saved spool; for name in scontrol squeue; do
            printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "$0" "$1/$name" > bin/$name; done; chmod +x bin/*"#;
        let mut wrap = files.program("sh");
        Process::start(wrap.args(["-ec", script, &libraries]).arg(unpacked("bin")))
            .finish()
            .exited(0);
        let mut slurm = Self { slurmd: None, controller: None, files };
        slurm.start_controller();
        slurm.start_node(&[]);
        slurm.await_node(&["State=IDLE "]);
        Some(slurm)
    }

    fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.files.program(program);
        command
            .env("SLURM_CONF", self.files.path("slurm.conf"))
            .env("LD_LIBRARY_PATH", libraries());
        command
    }

    pub fn start_controller(&mut self) {
        let mut command = self.program(unpacked("sbin/slurmctld-wlm"));
        self.controller = Some(Process::start(command.arg("-D")));
    }

    pub fn stop_controller(&mut self) {
        self.controller.take().unwrap().end_with(nix::sys::signal::Signal::SIGTERM);
    }

    /// slurmd looks for slurmstepd in /usr/sbin alone, so it gets a /usr/sbin of its own.
    fn start_node(&mut self, flags: &[&str]) {
        self.slurmd = None;
        let script =
            r#"mount --bind "$0" /usr/sbin && exec /usr/sbin/slurmd-wlm -D -N gpu-07 "$@""#;
        let mut command = self.program("unshare");
        command.args(["--mount", "sh", "-c", script]).arg(unpacked("sbin")).args(flags);
        self.slurmd = Some(Process::start(&mut command));
    }

    /// Kills slurmd and waits for a later second, since Slurm's timestamps have no finer
    /// resolution.
    pub fn stop_node(&mut self) {
        self.slurmd = None;
        let died = jiff::Timestamp::now().as_second();
        super::wait_until("the next second", || jiff::Timestamp::now().as_second() > died + 1);
    }

    /// Restarts slurmd so that it reports a reboot that slurmctld had not asked for.
    pub fn reboot_node(&mut self) {
        self.stop_node();
        self.start_node(&["-b"]);
    }

    pub fn attach(&self, machine: &Machine) {
        let [conf, bin] = ["slurm.conf", "bin"].map(|name| self.files.path(name));
        machine.configure(json!({"slurm": {"conf": conf, "binDir": bin, "nodeName": "gpu-07"}}));
    }

    pub fn scontrol(&self, arguments: &[&str]) -> Finished {
        Process::start(self.program(unpacked("bin/scontrol")).args(arguments)).finish()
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
        let mut sbatch = self.program(unpacked("bin/sbatch"));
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
            drop(self.program(unpacked("bin/scancel")).arg("1").output());
        }
    }
}
