//! Turns the config file and the defaults into validated settings.

#[cfg(test)]
mod chart_schema;
mod file;
pub mod paths;

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::model::document::BadFile;
use nodekeeper_core::model::link::Kubernetes;
use nodekeeper_core::planner::settings::FleetSettings;
use nodekeeper_core::selftest::settings::SelfTestSettings;
use nodekeeper_core::slot::requests::Repair;
use nodekeeper_node::coordinator::settings::{FleetLock, RebootRequired, Slurm};
use nodekeeper_node::coordinator::slurm::scheduler::Scheduler;
use nodekeeper_node::host::{Host, document};
use nodekeeper_node::selftest::SelfTest;
use serde::Serialize;

use self::file::File;
use self::paths::Paths;

const DEFAULT_FILE: &str = "/etc/nodekeeper/config.yaml";

/// The settings in force. They serialise as an equivalent config file, for `agent config show`.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// The file that was read, or `None` if all settings are defaults.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    pub node_name: String,
    #[serde(flatten)]
    pub paths: Paths,
    /// The paths of the system's daemon, for a user other than root who has not named any paths.
    #[serde(skip)]
    pub system_paths: Option<Paths>,
    pub listen: Option<SocketAddr>,
    pub host: Host,
    pub health: HealthSettings,
    pub maintenance: MaintenanceSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Kubernetes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet_lock: Option<FleetLock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm: Option<Slurm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot_required: Option<RebootRequired>,
    pub repair: Repair,
    pub self_test: SelfTestSettings,
    pub fleet: FleetSettings,
}

impl Config {
    /// Reads the `named` file, or else the default one. Only the default file may be absent.
    pub fn load(named: Option<&Path>) -> Result<Self, BadFile> {
        let default = Path::new(DEFAULT_FILE);
        let path = named.unwrap_or(default);
        if path == default && matches!(path.try_exists(), Ok(false)) {
            return Self::resolve(File::default(), None);
        }
        let source = document::read(path)?;
        let mut documents = source.documents()?;
        if documents.len() > 1 {
            return Err(source.error("a config is one document, and this file has several"));
        }
        let path = std::path::absolute(path).map_err(|error| source.error(error))?;
        Self::resolve(documents.pop().unwrap_or_default(), Some(path))
    }

    fn resolve(mut file: File, path: Option<PathBuf>) -> Result<Self, BadFile> {
        if let Some(folder) = path.as_deref().and_then(Path::parent) {
            file.make_paths_absolute(folder);
        }
        let bad = |cause| BadFile::new(path.as_deref().unwrap_or(DEFAULT_FILE.as_ref()), cause);
        file.validate().map_err(bad)?;
        let node_name = node_name(file.node_name)
            .ok_or_else(|| bad("this machine has no host name; set `nodeName`"))?;
        // A user's own config that names its paths is about that agent only.
        let names_paths = file.state_dir.is_some() || file.socket.is_some();
        let is_system_file = path.as_deref() == Some(DEFAULT_FILE.as_ref());
        let system_paths = if is_system_file || !names_paths {
            Paths::system_for_user(file.state_dir.clone(), file.socket.clone())
        } else {
            None
        };
        let paths = Paths::with_defaults(file.state_dir, file.socket)
            .ok_or_else(|| bad("neither HOME nor XDG_STATE_HOME is set; set `stateDir`"))?;
        Ok(Self {
            system_paths,
            file: path,
            node_name,
            paths,
            listen: file.listen.map(|address| address.0),
            host: file.host,
            health: file.health,
            maintenance: file.maintenance,
            kubernetes: file.kubernetes,
            fleet_lock: file.fleet_lock,
            slurm: file.slurm,
            reboot_required: file.reboot_required,
            repair: file.repair,
            self_test: file.self_test,
            fleet: file.fleet,
        })
    }

    /// The paths of this user's agent, and then those of the system's daemon if they may differ.
    pub fn all_paths(&self) -> impl DoubleEndedIterator<Item = &Paths> {
        [&self.paths].into_iter().chain(&self.system_paths)
    }

    /// The name of this machine's Node. The kubelet registers a host's name in lower case.
    #[cfg(feature = "remote")]
    pub fn kubernetes_node_name(&self) -> String {
        self.node_name.to_lowercase()
    }

    pub fn self_test(&self) -> SelfTest {
        SelfTest {
            settings: self.self_test.clone(),
            health: self.health.clone(),
            host: self.host.clone(),
            state_dir: self.paths.state_dir.clone(),
        }
    }

    /// `None` unless `slurm` is configured.
    pub fn slurm_scheduler(&self) -> Option<Scheduler> {
        Some(Scheduler::new(
            self.slurm.clone()?,
            &self.host,
            &self.node_name,
            &self.paths.state_dir,
        ))
    }
}

/// The configured name, or else `NODE_NAME`, or else the host name. An empty name counts as unset.
fn node_name(configured: Option<String>) -> Option<String> {
    let mut given = configured.into_iter().chain(env::var("NODE_NAME"));
    given.find(|name| !name.is_empty()).or_else(|| sysinfo::System::host_name().ok())
}
