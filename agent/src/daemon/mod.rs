//! The daemon: starts the long-lived parts, and stops on a signal.
//!
//! | Part | Owns | Reads | Notifies |
//! |---|---|---|---|
//! | health monitor task | the NVML child | the hardware | a watch channel of probe passes |
//! | maintenance engine thread | the state folder, steps | commands, passes | a watch channel of its state |
//! | cluster link task | this node's objects | both channels, the API server | the engine, the API server |
//! | other [`coordinators`]' tasks | calls to Slurm and a lock server, the sentinel, the evidence | the engine, passes | the engine |
//! | [`socket`] task | the local socket | clients | the engine |
//! | [`site`] task | the read-only HTTP port | both channels | clients |
//! | [`notify`] task | the socket to systemd | both channels | systemd |
//!
//! [`running_agent`] starts the first four, which a foreground command needs too.

#[cfg(feature = "remote")]
mod cluster_link;
mod coordinators;
#[cfg(feature = "remote")]
mod linked_agent;
mod metrics;
mod notify;
#[cfg(feature = "remote")]
mod own_command;
pub mod protocol;
pub mod requests;
pub mod running_agent;
pub mod signals;
mod site;
pub mod socket;
pub mod status;

use self::running_agent::{Role, RunningAgent};
use self::signals::Signals;
use self::site::AgentSite;
use self::socket::Socket;
use crate::config::Config;
use crate::web::server;

/// Runs the daemon until SIGTERM or SIGINT. A step that is running then is left running.
pub async fn run(config: Config) -> anyhow::Result<()> {
    // Tokio's pool for blocking calls gets a thread now. If the pool were empty when the node runs out
    // of process ids, tokio would panic.
    tokio::task::spawn_blocking(|| ());
    let mut signals = Signals::new()?;
    let store = RunningAgent::lock(&config)?;
    let socket = Socket::bind(&config.paths.socket)?;
    let agent = RunningAgent::start(config, store, Role::Daemon)?;
    tracing::info!("nodekeeper {} on {}", env!("CARGO_PKG_VERSION"), agent.config.node_name);

    if let Some(address) = agent.config.listen {
        server::spawn(address, AgentSite(agent.clone()))?;
    }
    tokio::spawn(notify::run(agent.clone()));

    tokio::select! {
        () = socket.serve(agent.clone()) => {}
        _ = signals.received() => {}
    }
    notify::stopping().await;
    tracing::info!("stopping");
    agent.flush().await;
    #[cfg(feature = "remote")]
    if let Some(cluster) = &agent.cluster {
        cluster.report_before_exit().await;
    }
    Ok(())
}
