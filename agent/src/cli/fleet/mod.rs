//! `agent fleet`

pub mod holds;
pub mod nodes;
pub mod plan;
pub mod slots;
pub mod steer;
pub mod uninstall;
pub mod versions;
pub mod watch;
pub mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use nodekeeper_cluster::cache::Objects;
use nodekeeper_cluster::client;
use nodekeeper_cluster::drain::pods;
use nodekeeper_core::planner::{self, manifest, workload};
use nodekeeper_node::host::document;

use super::output::Output;
use super::runtime::block_on;
use super::terminal::{BAD, BUSY, Cell, DIM, GOOD, PLAIN, WARY, cell};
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
    },
    /// Take a node's slot back. It keeps any cordon, and counts as failed
    SetAside { node: String },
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
        let client = client::connect(kube_config)?;
        match &arguments.command {
            Command::Nodes { tolerations } => {
                let given = tolerations
                    .as_deref()
                    .map(|it| workload::tolerations(&document::read(it)?))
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
            Command::Pause { rollout } => steer::pause(&client, rollout, true, output).await,
            Command::Resume { rollout } => steer::pause(&client, rollout, false, output).await,
            Command::Hold(arguments) => holds::set(&client, arguments, output).await,
            Command::Holds => holds::list(&client, output).await,
            Command::Retry { name } => steer::retry(&client, name, output).await,
            Command::SetAside { node } => steer::set_aside(&client, node, output).await,
            Command::Uninstall { prepare } => uninstall::main(&client, *prepare, output).await,
        }
        .map(|()| ExitCode::SUCCESS)
    })?
}

async fn read_cluster(client: &Client) -> anyhow::Result<Objects> {
    let objects = Objects::list(client).await.map_err(|error| {
        let hint =
            if error.is_not_found() { "; run `agent crds | kubectl apply -f -` first" } else { "" };
        anyhow::anyhow!("cannot read the cluster: {error}{hint}")
    })?;
    objects
        .ledger_error
        .clone()
        .map_or(Ok(objects), |cause| Err(anyhow::anyhow!(cause)).context("the ledger is damaged"))
}

/// Lists the pods of the draining nodes that `picks` chooses, so that a wait can name its pod.
async fn look_at_drains(client: &Client, objects: &mut Objects, picks: impl Fn(&str) -> bool) {
    for (grant, order) in
        planner::plan(&objects.fleet).orders.drains.into_iter().filter(|(_, it)| picks(&it.node))
    {
        let on_node = format!("spec.nodeName={}", order.node);
        // Without the right to list pods, the answer is only less exact.
        if let Ok(pods) = client::list(&Api::<Pod>::all(client.clone()), &on_node, Some).await {
            objects.fleet.drains.insert(grant, pods::assess(&pods, &order.settings, None).0);
        }
    }
}

fn standing(word: &str) -> Cell {
    let style = match word {
        "done" => GOOD,
        "in_progress" => BUSY,
        "blocked" => WARY,
        "failed" | "lost" => BAD,
        "ignored" => DIM,
        _ => PLAIN,
    };
    cell(word, style)
}
