//! Starts the health monitor, the maintenance engine and the coordinators, and reads their state.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context as _;
#[cfg(feature = "remote")]
use nodekeeper_cluster::secrets::ClusterSecrets;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::time::Uptime;
use nodekeeper_node::context;
use nodekeeper_node::engine;
use nodekeeper_node::engine::handle::Handle;
use nodekeeper_node::host::{files, trust};
use nodekeeper_node::probes::monitor::Monitor;
use nodekeeper_node::probes::prober::Prober;
use nodekeeper_node::store::Store;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::sync::Notify;
use tokio::time::timeout;

#[cfg(feature = "remote")]
use super::cluster_link::ClusterLink;
use super::coordinators::{self, Assembly};
use super::status::{self, Daemon, Status};
use crate::config::Config;

/// How long a command that is about to exit waits for a lock or a Slurm drain to be released.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Daemon,
    /// A command such as `agent apply` does the daemon's work for as long as it runs.
    Foreground,
}

/// A handle on the agent in this process. Each listener has a clone.
#[derive(Clone)]
pub struct RunningAgent {
    pub(super) config: Arc<Config>,
    pub(super) role: Role,
    pub(super) monitor: Monitor,
    pub(super) engine: Handle,
    /// `None` outside a cluster, and in a foreground command.
    #[cfg(feature = "remote")]
    pub(super) cluster: Option<ClusterLink>,
}

impl RunningAgent {
    /// Locks the state folder, after checking that no other user can change it or the config.
    pub fn lock(config: &Config) -> anyhow::Result<Store> {
        for path in config.file.iter().chain([&config.paths.state_dir]) {
            trust::require_ours(path)?;
        }
        Store::lock(&config.paths.state_dir, &config.host)
    }

    /// Must be called inside the runtime.
    pub fn start(config: Config, store: Store, role: Role) -> anyhow::Result<Self> {
        let is_daemon = role == Role::Daemon;
        let state_dir = config.paths.state_dir.clone();
        // Create the NVML child's lock file. If the disk is full, the node is probed without it.
        drop(files::open_lock(&Prober::lock_file(&state_dir)));
        let monitor = Monitor::spawn(Prober::for_owner(&config.health, &config.host, &state_dir));
        // The engine's thread must see a signal even before the event loop has run, hence a flag.
        let stopping = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, Arc::clone(&stopping))?;
        }
        let context = context::Context {
            node_name: config.node_name.clone(),
            state_dir,
            host: config.host.clone(),
            settings: config.maintenance.clone(),
            self_test: config.self_test(),
            #[cfg(feature = "remote")]
            secret_store: (config.kubernetes.clone())
                .map(|settings| Arc::new(ClusterSecrets(settings)) as _),
            #[cfg(not(feature = "remote"))]
            secret_store: None,
        };
        let Assembly {
            coordinator,
            #[cfg(feature = "remote")]
            cluster,
            news,
        } = coordinators::assemble(&config, &context, &monitor, is_daemon);
        let engine =
            engine::spawn(context, store, monitor.clone(), coordinator, stopping, is_daemon)
                .context("cannot start the maintenance thread")?;
        #[cfg(feature = "remote")]
        let cluster = match cluster {
            Some(link) if is_daemon => Some(ClusterLink::start(link, &config, &engine, &monitor)),
            _ => None,
        };
        let agent = Self {
            config: Arc::new(config),
            role,
            monitor,
            engine,
            #[cfg(feature = "remote")]
            cluster,
        };
        tokio::spawn(agent.clone().relay_passes());
        tokio::spawn(wake_when_notified(agent.engine.clone(), news));
        Ok(agent)
    }

    /// Wakes the engine after each probe pass, and logs each change of verdict or of worst finding.
    async fn relay_passes(mut self) {
        let mut logged = None;
        while self.monitor.passes.changed().await.is_ok() {
            self.engine.wake();
            let health = self.health();
            let worst =
                health.worst().map(|finding| (finding.check.clone(), finding.device.clone()));
            let current = Some((health.verdict, worst));
            if logged != current {
                tracing::info!("{}", status::headline(&health));
                logged = current;
            }
        }
    }

    pub(super) fn health(&self) -> Health {
        match self.monitor.latest() {
            Some(pass) => pass.health.clone().with_warnings(&self.engine.published.borrow().drift),
            None => Health::unknown(Check::AgentStarting, "the first probe has not finished"),
        }
    }

    pub(super) fn status(&self) -> Status {
        let maintenance = self.engine.published.borrow().view.clone();
        let status =
            Status::new(&self.config.node_name, Daemon::Running, self.health(), maintenance);
        #[cfg(feature = "remote")]
        let status = Status {
            cluster: self.cluster.as_ref().map(ClusterLink::contact),
            clock_ahead_seconds: ClusterLink::clock_ahead_seconds(),
            ..status
        };
        status
    }

    /// The health, once there has been a probe pass, however long that takes.
    pub async fn probed_health(&self) -> Health {
        self.monitor.probe_after(Uptime::default());
        drop(self.monitor.passes.clone().wait_for(Option::is_some).await);
        self.health()
    }

    /// The status that a foreground command prints before it exits. It waits for the first probe
    /// pass, and briefly for a lock or a drain that is being released.
    pub async fn final_status(&self) -> Status {
        self.monitor.resume_nvml();
        self.probed_health().await;
        let mut published = self.engine.published.clone();
        drop(
            timeout(RELEASE_TIMEOUT, published.wait_for(|engine| !engine.awaits_coordinator)).await,
        );
        self.status()
    }

    /// Writes what is still only in memory, before the process exits.
    pub async fn flush(&self) {
        self.monitor.flush().await;
    }

    /// Completes when the status may have changed.
    pub(super) async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.monitor.passes.changed() => {}
            Ok(()) = self.engine.published.changed() => {}
            else => std::future::pending().await,
        }
    }
}

/// Wakes the engine whenever a coordinator has something new for it.
async fn wake_when_notified(engine: Handle, changed: Arc<Notify>) {
    loop {
        changed.notified().await;
        engine.wake();
    }
}
