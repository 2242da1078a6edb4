//! `agent fleet`: each command reads the cluster, has the planner work out a view, and prints it.

mod cluster;
mod faults;
mod holds;
mod nodes;
mod plan;
mod quarantine;
mod selftest;
mod slots;
mod steer;
mod tables;
mod uninstall;
mod versions;
mod watch;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_cluster::client;
use nodekeeper_core::planner::{manifest, workload};
use nodekeeper_node::host::document;

use super::author::Reason;
use super::output::Output;
use super::quarantine::{QuarantineTerms, ReleaseTerms};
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
    /// Show nodes and GPUs as your workloads would meet them
    Nodes {
        /// A list of tolerations, or a Pod or workload manifest [default: from the config]
        #[arg(long, value_name = "FILE")]
        tolerations: Option<PathBuf>,
    },
    /// Show who holds a slot, and who is set aside
    Slots,
    /// Say what a node is waiting for
    Why { node: String },
    /// Show what a Rollout would do, and change nothing
    Plan {
        /// The file with one or more Rollouts and any Budgets, or - for standard input
        #[arg(short, long, alias = "filename", value_name = "FILE")]
        file: PathBuf,
    },
    /// Follow a Rollout. Exits 0 once it is complete, and 1 if it halts
    Watch { rollout: String },
    /// Show what is installed where, drivers and kernels included
    Versions,
    /// Rank nodes and GPUs by their faults, or compare faults, drivers and labels
    Faults(faults::Arguments),
    /// Start no more nodes. Jobs that have begun go on
    Pause { rollout: String },
    /// Undo a pause
    Resume { rollout: String },
    /// Keep maintenance off some nodes, or all, for a time
    Hold(holds::Arguments),
    /// Show every hold, and who asked for it
    Holds,
    /// Retry the failed job of a node, or of every node of a Rollout
    Retry {
        #[arg(value_name = "NODE|ROLLOUT")]
        name: String,
        #[command(flatten)]
        reason: Reason,
    },
    /// Keep nodes out of service until they are released, also nodes that are down
    Quarantine(quarantine::Arguments<QuarantineTerms>),
    /// End the quarantine of nodes
    Release(quarantine::Arguments<ReleaseTerms>),
    /// Drain nodes and test their GPUs. Exits 0 passed, 1 failed, 2 could not tell
    Selftest(selftest::Arguments),
    /// Take a node's slot back. It keeps any cordon, and counts as failed
    SetAside { node: String },
    /// Give up the failed job of a deleted Rollout. The node returns to service once it is verified
    Abandon {
        node: String,
        #[command(flatten)]
        reason: Reason,
    },
    /// Count a verified node as back in service, with the taints and GPUs that it has now
    ReturnToService { node: String },
    /// Remove our conditions, taints and cordons, once the agents and the controller are stopped
    Uninstall {
        /// Before stopping them: only refuse if a job is under way, and let none start for 10m
        #[arg(long)]
        prepare: bool,
    },
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let output = arguments.output;
    block_on(async {
        let (kube_config, context) =
            client::user_config(arguments.kubeconfig.as_deref(), arguments.context.as_deref())
                .await?;
        let client = client::connect(kube_config).await?;
        match &arguments.command {
            Command::Nodes { tolerations } => {
                let given = tolerations
                    .as_deref()
                    .map(|file| workload::tolerations(&document::read(file)?))
                    .transpose()?;
                nodes::main(&client, &config.fleet.tolerations(given, context.as_deref()), output)
                    .await
            }
            Command::Slots => slots::main(&client, output).await,
            Command::Why { node } => why::main(&client, node, output).await,
            Command::Plan { file } => {
                plan::main(&client, manifest::read(&document::read(file)?)?, output).await
            }
            Command::Watch { rollout } => return watch::main(&client, rollout, output).await,
            Command::Versions => versions::main(&client, output).await,
            Command::Faults(arguments) => faults::main(&client, arguments, output).await,
            Command::Pause { rollout } => steer::pause(&client, rollout, output).await,
            Command::Resume { rollout } => steer::resume(&client, rollout, output).await,
            Command::Hold(arguments) => holds::set(&client, arguments, output).await,
            Command::Holds => holds::list(&client, output).await,
            Command::Retry { name, reason } => steer::retry(&client, name, reason, output).await,
            Command::Quarantine(arguments) => {
                quarantine::quarantine(&client, arguments, output).await
            }
            Command::Release(arguments) => quarantine::release(&client, arguments, output).await,
            Command::Selftest(arguments) => {
                return selftest::main(&client, arguments, output).await;
            }
            Command::SetAside { node } => steer::set_aside(&client, node, output).await,
            Command::Abandon { node, reason } => {
                steer::abandon(&client, node, reason, output).await
            }
            Command::ReturnToService { node } => {
                steer::return_to_service(&client, node, output).await
            }
            Command::Uninstall { prepare: true } => uninstall::prepare(&client, output).await,
            Command::Uninstall { prepare: false } => uninstall::main(&client, output).await,
        }
        .map(|()| ExitCode::SUCCESS)
    })?
}
