//! The grammar of the fleet commands that change something, and the [`Action`] that each stands for.

use kube::Client;
use nodekeeper_core::model::command::Action;
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::node_call::NodeAction;

use super::cluster::{self, Timeout};
use super::picks::{Filter, Targets};
use crate::cli::author::Reason;
use crate::cli::hold;
use crate::cli::output::Output;
use crate::cli::value::parse;

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    pub reason: Reason,
    #[command(flatten)]
    pub timeout: Timeout,
}

#[derive(clap::Args)]
pub struct OnRollout {
    #[arg(value_parser = parse::<Name>)]
    rollout: Name,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct OnNodes {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start no more nodes. Jobs that have begun go on
    Pause(OnRollout),
    /// Undo a pause
    Resume(OnRollout),
    /// Let the rest of a Rollout's nodes follow its canaries
    Promote {
        #[command(flatten)]
        on: OnRollout,
        /// Promote even if the canaries have not finished
        #[arg(long)]
        force: bool,
    },
    /// Return a Rollout to earlier packages, and resume it
    Rollback {
        #[command(flatten)]
        on: OnRollout,
        /// The revision to return to [default: the last that was promoted and not withdrawn]
        #[arg(long, value_name = "N")]
        to: Option<u64>,
    },
    /// Keep maintenance off some nodes, or all, for a time
    #[command(mut_arg("nodes", |nodes| nodes.required_unless_present_any(["all", "selector"])))]
    Hold {
        #[command(flatten)]
        filter: Filter,
        /// One hold on the whole fleet, also on nodes that join later
        #[arg(long, conflicts_with_all = ["nodes", "selector"])]
        all: bool,
        #[command(flatten)]
        terms: hold::Terms,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Retry the failed jobs of nodes, or of every node of a Rollout
    #[command(mut_arg("nodes", |names| names.value_name("NODE|ROLLOUT")))]
    Retry(OnNodes),
    /// Fail the jobs of nodes, and stop their running steps
    Abort(OnNodes),
    /// Reboot nodes, each under a slot and a drain
    #[command(mut_arg("reason", |reason| reason.required_unless_present("cancel")))]
    Reboot {
        #[command(flatten)]
        on: OnNodes,
        /// Cancel the request
        #[arg(long)]
        cancel: bool,
    },
    /// Make the hardware of nodes the expected hardware, and clear their logged errors
    Accept {
        #[command(flatten)]
        on: OnNodes,
        /// Only this device: a PCI address, an RDMA device or an interface
        #[arg(long)]
        device: Option<String>,
    },
    /// Keep nodes out of service until they are released, also nodes that are down
    #[command(mut_arg("reason", |reason| reason.required(true)))]
    Quarantine(OnNodes),
    /// End the quarantine of nodes
    Release {
        #[command(flatten)]
        on: OnNodes,
        /// Release a node that is not ready
        #[arg(long)]
        force: bool,
    },
    /// Take the slots of nodes back. Each keeps any cordon, and counts as failed
    SetAside(OnNodes),
    /// Give up the failed jobs of a deleted Rollout. A node returns to service once it is verified
    Abandon(OnNodes),
    /// Count verified nodes as back in service, with the taints and GPUs that they have now
    ReturnToService(OnNodes),
}

pub async fn main(client: &Client, command: &Command, output: Output) -> anyhow::Result<()> {
    let nodes = async |on: &OnNodes| on.targets.resolve(client).await;
    let call =
        async |on: &OnNodes, action| anyhow::Ok(Action::Call { nodes: nodes(on).await?, action });
    let (action, common) = match command {
        Command::Hold { filter, all, terms, timeout } => {
            let nodes = if *all { None } else { Some(filter.resolve(client).await?) };
            let action = Action::Hold { nodes, until: terms.until };
            return cluster::steer(client, action, terms.reason.clone(), *timeout, output).await;
        }
        Command::Pause(on) => (Action::Pause { rollout: on.rollout.clone() }, &on.common),
        Command::Resume(on) => (Action::Resume { rollout: on.rollout.clone() }, &on.common),
        Command::Promote { on, force } => {
            (Action::Promote { rollout: on.rollout.clone(), force: *force }, &on.common)
        }
        Command::Rollback { on, to } => {
            (Action::Rollback { rollout: on.rollout.clone(), to: *to }, &on.common)
        }
        Command::Retry(on) => (Action::Retry { names: nodes(on).await? }, &on.common),
        Command::Abort(on) => (call(on, NodeAction::Abort {}).await?, &on.common),
        Command::Reboot { on, cancel } => {
            (call(on, NodeAction::Reboot { cancel: *cancel }).await?, &on.common)
        }
        Command::Accept { on, device } => {
            (call(on, NodeAction::Accept { device: device.clone() }).await?, &on.common)
        }
        Command::Quarantine(on) => (Action::Quarantine { nodes: nodes(on).await? }, &on.common),
        Command::Release { on, force } => {
            (Action::Release { nodes: nodes(on).await?, force: *force }, &on.common)
        }
        Command::SetAside(on) => (Action::SetAside { nodes: nodes(on).await? }, &on.common),
        Command::Abandon(on) => (Action::Abandon { nodes: nodes(on).await? }, &on.common),
        Command::ReturnToService(on) => {
            (Action::ReturnToService { nodes: nodes(on).await? }, &on.common)
        }
    };
    cluster::steer(client, action, common.reason.text(), common.timeout, output).await
}
