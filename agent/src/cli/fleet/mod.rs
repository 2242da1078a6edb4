//! `agent fleet`: each command reads the cluster, has the planner work out a view, and prints it.

mod ask;
mod audit;
mod cluster;
mod faults;
mod fit;
mod holds;
mod nodes;
mod picks;
mod plan;
mod revisions;
mod selftest;
mod slots;
mod status;
mod steer;
mod tables;
mod ui;
mod uninstall;
mod validate;
mod versions;
mod watch;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_cluster::client;
use nodekeeper_core::planner::{manifest, workload};
use nodekeeper_node::host::document;

use self::picks::{Filter, Targets};
use super::output::Output;
use super::runtime::block_on;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the whole fleet on one screen: totals by cause, Rollouts, and what needs an operator
    Status(Filter),
    /// Serve a live, read-only page of the fleet on loopback
    Ui(ui::Arguments),
    /// Show nodes and GPUs as your workloads would meet them
    Nodes {
        #[command(flatten)]
        filter: Filter,
        /// A list of tolerations, or a Pod or workload manifest [default: from the config]
        #[arg(long, value_name = "FILE")]
        tolerations: Option<PathBuf>,
    },
    /// Show who holds a slot, and who is set aside
    Slots(Filter),
    /// Say what a node is waiting for
    Why(Targets),
    /// Show what a Rollout would do, and change nothing
    Plan {
        /// The file with one or more Rollouts and any Budgets, or - for standard input
        #[arg(short, long, alias = "filename", value_name = "FILE")]
        file: PathBuf,
    },
    /// Check files of Rollouts and Budgets, with no cluster. Exits 64 if one has a mistake
    Validate(validate::Arguments),
    /// Follow a Rollout. Exits 0 once it is complete, and 1 if it halts
    Watch { rollout: String },
    /// Show what is installed where, drivers and kernels included
    Versions(Filter),
    /// Rank nodes and GPUs by their faults, or compare faults, drivers and labels
    Faults(faults::Arguments),
    /// List the packages that a Rollout has had
    Revisions { rollout: String },
    /// Show every hold, and who asked for it
    Holds(Filter),
    /// Show who ran which fleet command, and why
    Audit(audit::Arguments),
    #[command(flatten)]
    Ask(ask::Command),
    #[command(flatten)]
    Steer(steer::Command),
    /// Drain nodes and test their GPUs. Exits 0 passed, 1 failed, 2 could not tell
    Selftest(selftest::Arguments),
    /// Remove our conditions, taints and cordons, once the agents and the controller are stopped
    Uninstall(uninstall::Arguments),
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let output = arguments.output;
    // This comes before the kubeconfig is read, since a CI job has none.
    if let Command::Validate(arguments) = &arguments.command {
        return validate::main(arguments, output);
    }
    block_on(async {
        let (kube_config, context) =
            client::user_config(arguments.kubeconfig.as_deref(), arguments.context.as_deref())
                .await?;
        let client = client::connect(kube_config).await?;
        let kubeconfig = arguments.kubeconfig.as_deref();
        if matches!(arguments.command, Command::Why(_) | Command::Slots(_) | Command::Watch { .. })
        {
            cluster::warn_if_leaderless(&client).await;
        }
        match &arguments.command {
            Command::Status(filter) => {
                let commands = status::commands(kubeconfig, arguments.context.as_deref());
                status::main(&client, &commands, filter, output).await
            }
            Command::Ui(arguments) => {
                ui::main(&client, arguments, kubeconfig, context.as_deref()).await
            }
            Command::Nodes { filter, tolerations } => {
                let given = tolerations
                    .as_deref()
                    .map(|file| workload::tolerations(&document::read(file)?))
                    .transpose()?;
                let tolerations = config.fleet.tolerations(given, context.as_deref());
                nodes::main(&client, filter, &tolerations, output).await
            }
            Command::Slots(filter) => slots::main(&client, filter, output).await,
            Command::Why(targets) => why::main(&client, &targets.filter, output).await,
            Command::Plan { file } => {
                plan::main(&client, manifest::read(&document::read(file)?)?, output).await
            }
            Command::Validate(arguments) => return validate::main(arguments, output),
            Command::Watch { rollout } => return watch::main(&client, rollout, output).await,
            Command::Versions(filter) => versions::main(&client, filter, output).await,
            Command::Faults(arguments) => faults::main(&client, arguments, output).await,
            Command::Revisions { rollout } => revisions::main(&client, rollout, output).await,
            Command::Holds(filter) => holds::main(&client, filter, output).await,
            Command::Audit(arguments) => audit::main(&client, arguments, output).await,
            Command::Ask(command) => ask::main(&client, command, output).await,
            Command::Steer(command) => steer::main(&client, command, output).await,
            Command::Selftest(arguments) => {
                return selftest::main(&client, arguments, output).await;
            }
            Command::Uninstall(arguments) => uninstall::main(&client, arguments, output).await,
        }
        .map(|()| ExitCode::SUCCESS)
    })?
}
