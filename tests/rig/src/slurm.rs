//! A real slurmctld and slurmd on loopback, with the node `gpu-07`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_gettime};
use serde_json::json;

use super::{Finished, Machine, Process, free_port, needs, needs_mounts, repository, wait_for};

pub struct Slurm {
    slurmd: Option<Process>,
    other_nodes: Vec<Process>,
    controller: Option<Process>,
    release: Release,
    files: Machine,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// The one in this machine's Debian: 22.05 in Debian 12.
    Native,
    /// From Debian 13. Its node has one GPU.
    V24_11,
}

const PROGRAMS: [&str; 9] = [
    "bin/sbatch",
    "bin/scancel",
    "bin/scontrol",
    "bin/sdiag",
    "bin/sinfo",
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
        format!("#!/bin/sh\n{run} {program} \"$@\"\n")
    }
}

impl Slurm {
    pub fn start(extra: &str) -> Option<Self> {
        Self::start_release(Release::Native, extra)
    }

    /// `extra` is added to slurm.conf. Slurm's programs that reboot and switch the node do nothing.
    pub fn start_release(release: Release, extra: &str) -> Option<Self> {
        let is_unpacked = release.unpacked("sbin/slurmstepd-wlm").exists();
        if !needs("Debian's Slurm", is_unpacked) || !needs_mounts() {
            return None;
        }
        let files = Machine::new();
        let home = files.path("").display().to_string();
        let plugins = format!("{}/slurm-wlm", release.libraries());
        let (settings, hardware) = match release {
            Release::Native => (format!("TmpFS={home}scratch"), "TmpDisk=1"),
            Release::V24_11 => {
                ("SlurmdParameters=config_overrides\nGresTypes=gpu".to_owned(), "Gres=gpu:1")
            }
        };
        let (controller, node) = (free_port(), free_port());
        let conf = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller}\n\
             SlurmdPort={node}\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
             AuthType=auth/none\nCredType=cred/none\nPluginDir={plugins}\nSlurmUser=root\n\
             ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             RebootProgram=/bin/true\nSuspendProgram=/bin/true\nResumeProgram=/bin/true\n\
             StateSaveLocation={home}saved\nSlurmdSpoolDir={home}spool/%n\nMessageTimeout=5\n\
             SlurmctldPidFile={home}slurmctld.pid\nSlurmdPidFile={home}slurmd-%n.pid\n\
             {settings}\nSchedulerParameters=batch_sched_delay=0\n{extra}\n\
             NodeName=gpu-07 NodeHostname=localhost NodeAddr=127.0.0.1 {hardware}\n\
             PartitionName=all Nodes=gpu-07 Default=YES\n"
        );
        files.write("slurm.conf", conf);
        for program in PROGRAMS {
            // Slurm 24.11 goes by the name that a program is started under.
            let name = program.rsplit_once('/').unwrap().1.trim_end_matches("-wlm");
            files.write_script(&format!("bin/{name}"), &release.wrapper(program));
        }
        let script = "mkdir saved spool; ln -s /usr/sbin/slurmd-wlm slurmd";
        Process::start(files.program("sh").args(["-ec", script])).finish().exited(0);
        let mut slurm =
            Self { slurmd: None, other_nodes: Vec::new(), controller: None, release, files };
        if release == Release::V24_11 {
            slurm.files.write("cgroup.conf", "CgroupPlugin=disabled\n");
        }
        slurm.set_has_hardware(true);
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

    pub fn release(&self) -> Release {
        self.release
    }

    /// Whether slurmd, when it next starts, finds all that slurm.conf lists: a GPU under 24.11, and a
    /// scratch disk under 22.05.
    pub fn set_has_hardware(&self, is_there: bool) {
        let scratch = self.files.path("scratch");
        match (self.release, is_there) {
            (Release::V24_11, true) => self.files.write("gres.conf", "Name=gpu File=/dev/null\n"),
            (Release::V24_11, false) => self.files.write("gres.conf", ""),
            (Release::Native, true) => std::fs::create_dir_all(scratch).unwrap(),
            (Release::Native, false) => std::fs::remove_dir(scratch).unwrap(),
        }
    }

    pub fn start_controller(&mut self) {
        let mut command = self.program("slurmctld");
        self.controller = Some(Process::start(command.arg("-D")));
    }

    pub fn stop_controller(&mut self) {
        self.controller.take().unwrap().end_with(Signal::SIGTERM);
    }

    /// The lines of slurm.conf for more nodes, which are in no partition.
    pub fn other_nodes(names: &[&str]) -> String {
        let line = |name| {
            let address = format!("NodeHostname={name} NodeAddr=127.0.0.1 Port={}", free_port());
            format!("NodeName={name} {address} CPUs=1\n")
        };
        names.iter().map(line).collect()
    }

    pub fn start_other_node(&mut self, name: &str) {
        self.other_nodes.push(self.run_slurmd(name, &[]));
    }

    fn start_node(&mut self, unshare_flags: &[&str]) {
        self.slurmd = Some(self.run_slurmd("gpu-07", unshare_flags));
    }

    /// slurmd looks for slurmstepd in /usr/sbin, so it gets a /usr/sbin of its own.
    fn run_slurmd(&self, name: &str, unshare_flags: &[&str]) -> Process {
        let run = match self.release {
            Release::Native => "exec slurmd".to_owned(),
            // This slurmd runs an Epilog or a health check through its own executable, which must not
            // be a wrapper. So its libraries are laid over this machine's.
            Release::V24_11 => {
                let system = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
                let layers = format!("lowerdir={}:{system}", self.release.libraries());
                format!("mount -t overlay -o {layers} none {system} && exec ./slurmd")
            }
        };
        let script = format!(r#"mount --bind "$0" /usr/sbin && {run} -D "$@""#);
        let mut command = self.program("unshare");
        command.args(unshare_flags);
        command.args(["--mount", "sh", "-c", &script]).arg(self.release.unpacked("sbin"));
        command.args(["-N", name]);
        if self.release == Release::V24_11 {
            command.arg("-d").arg(self.files.path("bin/slurmstepd"));
        }
        Process::start(&mut command)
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

    /// Restarts slurmd within the boot that it last reported, or an earlier one.
    pub fn restart_node(&mut self) {
        self.slurmd = None;
        self.start_node(&[]);
    }

    /// Makes `path` a script that finds this Slurm's commands, as slurmd passes on no environment.
    pub fn install_script(&self, path: &str, script: &str) {
        let home = self.files.path("").display().to_string();
        let preamble = format!("#!/bin/sh\nexport SLURM_CONF={home}slurm.conf PATH={home}bin");
        self.files.write_script(path, &format!("{preamble}\n{script}\n"));
    }

    pub fn controller_log(&self) -> String {
        self.controller.as_ref().unwrap().stderr()
    }

    pub fn attach(&self, machine: &Machine) {
        self.attach_as(machine, "gpu-07");
    }

    pub fn attach_as(&self, machine: &Machine, node: &str) {
        let [conf, bin] = ["slurm.conf", "bin"].map(|name| self.files.path(name));
        machine.configure(json!({"slurm": {"conf": conf, "binDir": bin, "nodeName": node}}));
    }

    pub fn scontrol(&self, arguments: &[&str]) -> Finished {
        Process::start(self.program("scontrol").args(arguments)).finish()
    }

    /// How many calls of each type clients have made to slurmctld, as `sdiag` counts them.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        let report = Process::start(&mut self.program("sdiag")).finish().exited(0).stdout;
        let of_line = |line: &str| {
            let kind = line.split_whitespace().next()?.strip_prefix("REQUEST_")?;
            let count = line.split_whitespace().find_map(|word| word.strip_prefix("count:"))?;
            (kind != "STATS_INFO").then(|| (kind.to_owned(), count.parse().unwrap()))
        };
        report.lines().filter_map(of_line).collect()
    }

    pub fn reset_calls(&self) {
        Process::start(self.program("sdiag").arg("--reset")).finish().exited(0);
    }

    /// The node's state alone. Like [`Self::node`], this counts as calls.
    pub fn state(&self) -> String {
        let node = self.node();
        node.split_whitespace().find_map(|word| word.strip_prefix("State=")).unwrap().to_owned()
    }

    pub fn node(&self) -> String {
        self.scontrol(&["show", "node", "gpu-07"]).stdout
    }

    #[track_caller]
    pub fn await_node(&self, parts: &[&str]) -> String {
        self.await_shown(&["show", "node", "gpu-07"], parts)
    }

    #[track_caller]
    fn await_shown(&self, arguments: &[&str], parts: &[&str]) -> String {
        wait_for(&format!("{parts:?}"), || {
            let shown = self.scontrol(arguments).stdout;
            if parts.iter().all(|part| shown.contains(part)) { Ok(shown) } else { Err(shown) }
        })
    }

    /// Starts job 1, which runs until [`Self::end_job`].
    pub fn start_job(&self) {
        let script = "touch began; for _ in $(seq 30000); do [ -e gate ] || [ ! -e began ] && exit; sleep 0.1; done";
        let mut sbatch = self.program("sbatch");
        Process::start(sbatch.args(["--wrap", script])).finish().exited(0);
        super::wait_until("the job to run", || self.files.path("began").exists());
    }

    /// Submits a batch job that ends at once, and returns its id.
    pub fn submit_job(&self) -> String {
        let mut sbatch = self.program("sbatch");
        sbatch.args(["--parsable", "--wrap", r#"touch "ran-$SLURM_JOB_ID""#]);
        Process::start(&mut sbatch).finish().exited(0).stdout.trim().to_owned()
    }

    /// Whether a job from [`Self::submit_job`] has run.
    pub fn has_run(&self, job: &str) -> bool {
        self.files.path(&format!("ran-{job}")).exists()
    }

    #[track_caller]
    pub fn await_job(&self, job: &str, parts: &[&str]) -> String {
        self.await_shown(&["show", "job", job], parts)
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
