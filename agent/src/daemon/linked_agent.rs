//! Gives the cluster link its view of the engine and the probes.

use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use nodekeeper_cluster::commands::calls::Printed;
use nodekeeper_cluster::link::agent::{AgentState, LocalAgent};
use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::node_call::NodeAction;
use nodekeeper_core::model::selection::Labels;
use nodekeeper_node::engine::handle::Handle;
use nodekeeper_node::host::Host;
use nodekeeper_node::host::files::{self, Readers};
use nodekeeper_node::nodewright::hosted::NODE_METADATA;
use nodekeeper_node::probes::monitor::Monitor;

use super::own_command::OwnCommands;
use crate::config::Config;

pub struct LinkedAgent {
    engine: Handle,
    monitor: Monitor,
    host: Host,
    state_dir: PathBuf,
    commands: OwnCommands,
}

impl LinkedAgent {
    pub fn new(config: &Config, engine: &Handle, monitor: &Monitor) -> Self {
        Self {
            engine: engine.clone(),
            monitor: monitor.clone(),
            host: config.host.clone(),
            state_dir: config.paths.state_dir.clone(),
            commands: OwnCommands::new(config),
        }
    }
}

impl LocalAgent for LinkedAgent {
    fn state(&self) -> AgentState {
        let published = self.engine.published.borrow();
        let pass = self.monitor.latest();
        AgentState {
            local: published.local.clone(),
            view: published.view.clone(),
            health: pass.map(|pass| pass.health.clone().with_warnings(&published.drift)),
            boot: self.host.boot_id().ok(),
        }
    }

    fn read_faults<T>(&self, read: impl FnOnce(&FaultRecord) -> T) -> T {
        self.monitor.read_faults(read)
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.engine.published.changed() => {}
            Ok(()) = self.monitor.passes.changed() => {}
            else => std::future::pending().await,
        }
    }

    fn wake(&self) {
        self.engine.wake();
    }

    fn run_command(
        &self,
        action: &NodeAction,
        author: &Author,
    ) -> BoxFuture<'static, anyhow::Result<Printed>> {
        Box::pin(self.commands.clone().run(action.clone(), author.clone()))
    }

    async fn store_metadata(&self, labels: Labels, annotations: Labels) {
        let folder = self.state_dir.join(NODE_METADATA);
        let store = move || {
            store_if_changed(&folder, "labels.json", &labels)?;
            store_if_changed(&folder, "annotations.json", &annotations)
        };
        // A full disk must not cut the node off from the cluster.
        drop(tokio::task::spawn_blocking(store).await);
    }
}

/// The file is durable because steps read it after a reboot, when the API server may be away.
fn store_if_changed(folder: &Path, name: &str, entries: &Labels) -> std::io::Result<()> {
    let (path, json) = (folder.join(name), serde_json::to_vec(entries)?);
    if std::fs::read(&path).is_ok_and(|stored| stored == json) {
        return Ok(());
    }
    files::make_durable_folder(folder, Readers::Nobody)?;
    files::replace(&path, &json, Readers::Nobody)
}
