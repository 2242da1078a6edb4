//! The command line: parse, call, print.

pub mod accept;
pub mod apply;
pub mod check;
pub mod client;
pub mod config;
pub mod controller;
pub mod doctor;
#[cfg(test)]
mod documented;
pub mod fleet;
pub mod helpers;
pub mod history;
pub mod hold;
pub mod logs;
pub mod manual;
pub mod nodewright;
pub mod progress;
pub mod render;
pub mod run;
pub mod slurm_check;
pub mod snapshot;
pub mod status;
pub mod steer;
pub mod terminal;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use nodekeeper_core::job::intake::CommandError;
use nodekeeper_core::model::document::BadFile;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::package::nodewright::Mode;
use nodekeeper_core::text;
use nodekeeper_node::probes::gpu::nvml;
use nodekeeper_node::step::supervisor;

use crate::config::Config;

/// `EX_USAGE` of sysexits.h.
const BAD_INPUT: u8 = 64;

/// Says whether a GPU node is fit for work, and carries it through maintenance and reboots.
#[derive(Parser)]
#[command(name = "agent", version)]
struct Cli {
    /// The config file [default: /etc/nodekeeper/config.yaml, if there is one]
    #[arg(long, global = true, env = "NODEKEEPER_CONFIG", value_name = "FILE")]
    config: Option<std::ffi::OsString>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
    Fetch,
    #[command(hide = true)]
    NodewrightStage { mode: Mode },
}

#[derive(Subcommand)]
enum Public {
    /// Run the daemon
    Run,
    /// Probe the hardware once, with no daemon. Exits 0 ready, 1 not ready, 2 unknown
    Check(check::Arguments),
    /// Show health and maintenance at a glance. Exits 0 ready, 1 not ready, 2 unknown
    Status(status::Arguments),
    /// Check how this node or a cluster is set up, and say what to mend. Exits 1 on a problem
    Doctor(doctor::Arguments),
    /// Run a Rollout on this node, and wait for it. Exits 0 done, 1 failed
    Apply(apply::Arguments),
    /// Show the timeline of maintenance on this node
    History(history::Arguments),
    /// Show what steps printed
    Logs(logs::Arguments),
    /// Go on with a job that has failed
    Retry(Output),
    /// Fail the job now. The node keeps its slot
    Abort(Output),
    /// Ask for a reboot, which waits for a slot and a drain like any other job
    Reboot(hold::RebootArguments),
    /// Keep maintenance off this node for a time
    Hold(hold::Arguments),
    /// Drain or resume this node in Slurm as its health demands, for `HealthCheckProgram`
    SlurmCheck(Output),
    /// Set a corrupt or too new journal aside, and start an empty one
    ResetJournal(Output),
    /// Save what the probes read, for `agent check --from`
    Snapshot(snapshot::Arguments),
    /// Take the hardware as it now is for what it should be, and clear logged errors
    Accept(accept::Arguments),
    /// Check or print the config
    Config(config::Arguments),
    /// Run the cluster's controller, which grants slots, cordons and drains
    Controller(controller::Arguments),
    /// Print the custom resource definitions, for `kubectl apply -f -`
    Crds(Output),
    /// Look at a cluster, and steer its rollouts
    Fleet(fleet::Arguments),
    /// Print Rollouts for NodeWright or Skyhook resources, and list what is not carried over
    Import(nodewright::ImportArguments),
    /// Run one stage of a package for NodeWright's operator, in place of its own agent
    #[command(version)]
    Nodewright(nodewright::Arguments),
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the report
    #[arg(global = true, short = 'o', long = "output", value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    fn is_json(self) -> bool {
        self.format == Format::Json
    }

    fn say(self, message: &str) -> anyhow::Result<()> {
        self.print(&serde_json::json!({"message": message}), |_| {
            format!("{}\n", terminal::plain(message))
        })
    }

    fn print<T: serde::Serialize>(
        self,
        report: &T,
        render: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.is_json() { terminal::json(report, true)? } else { render(report) };
        Ok(terminal::print(&text)?)
    }
}

pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error) => {
            drop(error.print());
            return if error.use_stderr() { BAD_INPUT.into() } else { ExitCode::SUCCESS };
        }
    };
    dispatch(cli).unwrap_or_else(|error| {
        terminal::note(&format!("error: {}", text::printable(&format!("{error:#}"))));
        let is_bad_input =
            error.is::<BadFile>() || matches!(error.downcast_ref(), Some(CommandError::Usage(_)));
        if is_bad_input { BAD_INPUT.into() } else { ExitCode::FAILURE }
    })
}

/// Under the name of a kubectl plugin, the program is `agent fleet`; under another, `agent slurm-check`.
fn parse() -> Result<Cli, clap::Error> {
    #[derive(Parser)]
    #[command(name = "kubectl nodekeeper", bin_name = "kubectl nodekeeper", version)]
    #[command(about = "Look at a cluster, and steer its rollouts")]
    struct Plugin {
        /// The config file [default: /etc/nodekeeper/config.yaml, if there is one]
        #[arg(long, global = true, env = "NODEKEEPER_CONFIG", value_name = "FILE")]
        config: Option<std::ffi::OsString>,
        #[command(flatten)]
        arguments: fleet::Arguments,
    }
    let mut words = std::env::args_os();
    let name = PathBuf::from(words.next().unwrap_or_default());
    if name.ends_with(slurm_check::PROGRAM) {
        return Cli::try_parse_from(
            ["agent".into(), "slurm-check".into()].into_iter().chain(words),
        );
    }
    if !name.ends_with("kubectl-nodekeeper") {
        return Cli::try_parse();
    }
    let Plugin { config, arguments } = Plugin::try_parse()?;
    Ok(Cli { config, command: Command::Public(Public::Fleet(arguments)) })
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    let command = match cli.command {
        Command::Public(command) => command,
        Command::Fetch => return helpers::fetch(),
        Command::NodewrightStage { mode } => return helpers::nodewright_stage(mode),
        Command::Completions { shell } => return manual::completions(shell),
        Command::WriteManPages { dir } => return manual::write_pages(&dir),
        Command::ProbeNvml(arguments) => {
            return Ok(nvml::main(&arguments).map(|()| ExitCode::SUCCESS)?);
        }
        Command::Supervise { dir } => return supervisor::main(&dir).map(|()| ExitCode::SUCCESS),
    };
    let mut config =
        Config::load(cli.config.as_deref().filter(|it| !it.is_empty()).map(AsRef::as_ref))?;
    if !matches!(command, Public::Run) {
        client::prefer_system_daemon(&mut config);
    }
    match command {
        Public::Run => run::main(config),
        Public::Check(arguments) => check::main(&config, &arguments),
        Public::Status(arguments) => status::main(&config, &arguments),
        Public::Doctor(arguments) => doctor::main(&config, &arguments),
        Public::Apply(arguments) => apply::main(&config, &arguments),
        Public::History(arguments) => history::main(&config, &arguments),
        Public::Logs(arguments) => logs::main(&config, &arguments),
        Public::Retry(output) => steer::retry(&config, output),
        Public::Abort(output) => steer::abort(&config, output),
        Public::Reboot(arguments) => hold::reboot(&config, &arguments),
        Public::Hold(arguments) => hold::main(&config, &arguments),
        Public::SlurmCheck(output) => slurm_check::main(&config, output),
        Public::ResetJournal(output) => steer::reset_journal(&config, output),
        Public::Accept(arguments) => accept::main(&config, &arguments),
        Public::Config(arguments) => config::main(&config, &arguments),
        Public::Controller(arguments) => controller::main(&config, &arguments),
        Public::Crds(output) => controller::crds(output),
        Public::Fleet(arguments) => fleet::main(&config, &arguments),
        Public::Import(arguments) => nodewright::import(&arguments),
        Public::Nodewright(arguments) => nodewright::main(&config, &arguments),
        Public::Snapshot(arguments) => snapshot::main(&config, &arguments),
    }
}

/// Runs `future` on this thread. A read that is stuck in the kernel is left behind, not waited for.
fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(future);
    runtime.shutdown_background();
    Ok(output)
}

fn exit_code(verdict: Verdict) -> ExitCode {
    ExitCode::from(match verdict {
        Verdict::Ready => 0,
        Verdict::NotReady => 1,
        Verdict::Unknown => 2,
    })
}
