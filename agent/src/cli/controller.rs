//! `agent controller`: runs the cluster's controller.

use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_cluster::client;
use nodekeeper_cluster::controller::{self, Settings};
use nodekeeper_cluster::power::PowerConfig;
use nodekeeper_core::model::ledger::AlertAfter;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::selection::Share;
use nodekeeper_core::planner::fleet::{CLAIM_WITHIN, Tainting};
use nodekeeper_node::host::document;

use super::logging;
use super::runtime::block_on;
use super::value::parse;
use crate::config::Config;
use crate::daemon::signals::Signals;
use crate::web::address::Address;
use crate::web::controller::ControllerSite;
use crate::web::server;

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the leader's Lease is [default: the pod's or the context's]
    #[arg(long)]
    namespace: Option<String>,
    /// How long a dead leader keeps the Lease
    #[arg(long, value_name = "DURATION", value_parser = parse::<Period>, default_value = "15s")]
    lease_duration: Period,
    /// How long a drained node has to claim its slot [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse::<Period>)]
    claim_within: Option<Period>,
    /// Taint nodes whose hardware is not ready, up to this many: 3, or 10%
    #[arg(long, value_name = "CAP")]
    taint_unready: Option<Share>,
    /// Lift this taint from a node once it is ready and its Rollouts are done
    #[arg(long, value_name = "KEY")]
    startup_taint: Option<String>,
    /// Grant no repair while more nodes than this want one: 3, or 10% [default: 5%, at least 2]
    #[arg(long, value_name = "LIMIT")]
    repair_limit: Option<Share>,
    /// Let no more hosts than this drain themselves in Slurm for a fault: 3, or 10% [default: half]
    #[arg(long, value_name = "LIMIT")]
    slurm_drain_limit: Option<Share>,
    /// Raise an alert for a drain that lasts longer [default: 1h, and 24h in Slurm]
    #[arg(long, value_name = "DURATION", value_parser = parse::<Period>)]
    drain_alert_after: Option<Period>,
    /// Raise an alert for a slot that is held for longer after its drain [default: 2h]
    #[arg(long, value_name = "DURATION", value_parser = parse::<Period>)]
    slot_alert_after: Option<Period>,
    /// Power-cycle a node that never returns from its reboot, through the BMCs that this file lists
    #[arg(long, value_name = "FILE")]
    power_config: Option<PathBuf>,
    /// Run no Rollout: only mark nodes whose agent is silent
    #[arg(long, conflicts_with_all = ["taint_unready", "startup_taint", "power_config"])]
    watch_only: bool,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = parse::<Address>)]
    listen: Option<Address>,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    logging::to_stderr();
    let power = match &arguments.power_config {
        Some(path) => Some(PowerConfig::parse(&document::read(path)?)?.into()),
        None => None,
    };
    let settings = Settings {
        namespace: arguments.namespace.clone(),
        lease: arguments.lease_duration.get(),
        claim_within: arguments.claim_within.map_or(CLAIM_WITHIN, Period::get),
        tainting: Tainting {
            unready_cap: arguments.taint_unready.clone(),
            startup_key: arguments.startup_taint.clone(),
        },
        repair_limit: arguments.repair_limit.clone(),
        slurm_drain_limit: arguments.slurm_drain_limit.clone(),
        alert_after: AlertAfter {
            drain: arguments.drain_alert_after,
            slot: arguments.slot_alert_after,
        },
        power,
        watch_only: arguments.watch_only,
        own_node: config.kubernetes_node_name(),
    };
    block_on(async {
        let mut signals = Signals::new()?;
        let config = client::daemon_config(arguments.kubeconfig.as_deref()).await?;
        let site = ControllerSite::default();
        if let Some(address) = arguments.listen {
            server::spawn(address.0, site.clone())?;
        }
        controller::run(config, &settings, &site.0, signals.received()).await
    })??;
    Ok(ExitCode::SUCCESS)
}
