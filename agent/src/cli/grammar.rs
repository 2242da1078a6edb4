//! Every command and flag of the program. The doc comments here are its `--help`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use nodekeeper_core::model::package::nodewright::Mode;
use nodekeeper_node::gpu_reset;
use nodekeeper_node::probes::gpu::nvml;
use nodekeeper_node::selftest::process as cuda_process;

use super::output::Output;
use super::{
    accept, apply, check, config, doctor, faults, history, hold, import, logs, nodewright,
    quarantine, reboot, recover, report, reset_gpu, selftest, slurm_check, snapshot, status,
};
#[cfg(feature = "remote")]
use super::{controller, fleet};

/// Says whether a GPU node is fit for work, and carries it through maintenance and reboots.
#[derive(Parser)]
#[command(name = "agent", version)]
pub struct Cli {
    /// The config file [default: /etc/nodekeeper/config.yaml, if there is one]
    #[arg(long, global = true, env = "NODEKEEPER_CONFIG", value_name = "FILE")]
    pub config: Option<OsString>,
    #[command(subcommand)]
    pub command: Command,
}

// The hidden commands are the ones that the agent and the packaging run. None reads the config.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(flatten)]
    Public(Public),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    WriteManPages { dir: PathBuf },
    #[command(hide = true)]
    ProbeNvml(nvml::Arguments),
    #[command(hide = true)]
    Supervise { dir: PathBuf },
    #[command(hide = true)]
    Launch { root: PathBuf, program: OsString, arguments: Vec<OsString> },
    #[command(hide = true)]
    Fetch,
    #[command(hide = true)]
    NodewrightStage { mode: Mode },
    #[command(hide = true)]
    RestorePackage { content_dir: PathBuf, job: u64 },
    #[command(hide = true)]
    RunGpuReset(gpu_reset::process::Arguments),
    #[command(hide = true)]
    RunSelfTest,
    #[command(hide = true)]
    RunCuda(cuda_process::Arguments),
}

// `defer` builds the flags of only the command that runs. The NVML process starts at every pass.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Public {
    /// Run the daemon
    Run,
    /// Probe the hardware once, with no daemon. Exits 0 ready, 1 not ready, 2 unknown
    Check(check::Arguments),
    /// Show health and maintenance at a glance. Exits 0 ready, 1 not ready, 2 unknown
    Status(status::Arguments),
    /// Check how this node or a cluster is set up, and say what to fix. Exits 1 on a problem
    Doctor(doctor::Arguments),
    /// Run a Rollout on this node, and wait for it. Exits 0 done, 1 failed
    Apply(apply::Arguments),
    /// Show the timeline of maintenance and faults on this node
    History(history::Arguments),
    /// List the faults that this node has had, across boots
    Faults(faults::Arguments),
    /// Show what steps printed
    Logs(logs::Arguments),
    /// Retry a job that has failed
    Retry(recover::Arguments),
    /// Fail the job now. The node keeps its slot
    Abort(recover::Arguments),
    /// Request a reboot, which waits for a slot and a drain like any other job
    Reboot(reboot::Arguments),
    /// Test an idle node's GPUs under load. Exits 0 passed, 1 failed, 2 could not tell
    Selftest(selftest::Arguments),
    /// Keep maintenance off this node for a time
    Hold(hold::Arguments),
    /// Keep this node out of service until it is released
    Quarantine(quarantine::Arguments),
    /// End this node's quarantine
    Release(quarantine::ReleaseArguments),
    /// Drain or resume this node in Slurm as its health demands, for `HealthCheckProgram`, `Prolog` or `Epilog`
    SlurmCheck(Output),
    /// Set a corrupt or too new journal aside, and start an empty one
    ResetJournal(recover::Arguments),
    /// Save what the probes read, for `agent check --from`
    Snapshot(snapshot::Arguments),
    /// Pack the faults, their evidence, serial numbers and versions for a vendor's ticket
    Report(report::Arguments),
    /// Reset GPUs now, with persistence mode off meanwhile. It does not drain the node
    ResetGpu(reset_gpu::Arguments),
    /// Accept the current hardware as the expected hardware, and clear logged errors
    Accept(accept::Arguments),
    /// Check or print the config
    Config(config::Arguments),
    /// Run the cluster's controller, which grants slots, cordons and drains
    #[cfg(feature = "remote")]
    Controller(controller::Arguments),
    /// Print the custom resource definitions, for `kubectl apply -f -`
    #[cfg(feature = "remote")]
    Crds(Output),
    /// Inspect a cluster, and control its rollouts
    #[cfg(feature = "remote")]
    Fleet(fleet::Arguments),
    /// Print Rollouts for NodeWright or Skyhook resources, and list what is not carried over
    Import(import::Arguments),
    /// Run one stage of a package for NodeWright's operator, in place of its own agent
    #[command(version)]
    Nodewright(nodewright::Arguments),
}

/// The command line when the program runs as `kubectl nodekeeper`.
#[cfg(feature = "remote")]
#[derive(Parser)]
#[command(name = "kubectl nodekeeper", bin_name = "kubectl nodekeeper", version)]
#[command(about = "Inspect a cluster, and control its rollouts")]
struct KubectlPlugin {
    /// The config file [default: /etc/nodekeeper/config.yaml, if there is one]
    #[arg(long, global = true, env = "NODEKEEPER_CONFIG", value_name = "FILE")]
    config: Option<OsString>,
    #[command(flatten)]
    arguments: fleet::Arguments,
}

/// Parses this process's arguments. Started as `kubectl-nodekeeper` the program is `agent fleet`,
/// and started as `nodekeeper-slurm-check` it is `agent slurm-check`.
pub fn parse() -> Result<Cli, clap::Error> {
    let mut words = std::env::args_os();
    let program = PathBuf::from(words.next().unwrap_or_default());
    if program.ends_with(slurm_check::PROGRAM) {
        return Cli::try_parse_from(
            ["agent".into(), "slurm-check".into()].into_iter().chain(words),
        );
    }
    #[cfg(feature = "remote")]
    if program.ends_with("kubectl-nodekeeper") {
        let KubectlPlugin { config, arguments } = KubectlPlugin::try_parse()?;
        return Ok(Cli { config, command: Command::Public(Public::Fleet(arguments)) });
    }
    Cli::try_parse()
}
