//! Turns the config file and the defaults into validated settings.

pub mod paths;

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use self::paths::Paths;
use nodekeeper_cluster::link::settings::Kubernetes;
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::model::document::{BadFile, or_default, present};
use nodekeeper_core::planner::settings::FleetSettings;
use nodekeeper_core::slot::repair::Repair;
use nodekeeper_node::coordinator::settings::{FleetLock, RebootRequired, Slurm};
use nodekeeper_node::coordinator::slurm::scheduler::Scheduler;
use nodekeeper_node::host::{Host, document};
use serde::{Deserialize, Serialize};

use crate::web::Address;

const DEFAULT_FILE: &str = "/etc/nodekeeper/config.yaml";

/// It serialises as a config file that means the same.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// Where the settings came from, unless all are defaults.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    pub node_name: String,
    #[serde(flatten)]
    pub paths: Paths,
    /// Where the machine's own daemon is, for a user who has not said where to look.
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
    pub fleet: FleetSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct File {
    node_name: Option<String>,
    state_dir: Option<PathBuf>,
    socket: Option<PathBuf>,
    listen: Option<Address>,
    #[serde(deserialize_with = "or_default")]
    host: Host,
    #[serde(deserialize_with = "or_default")]
    health: HealthSettings,
    #[serde(deserialize_with = "or_default")]
    maintenance: MaintenanceSettings,
    #[serde(deserialize_with = "present")]
    kubernetes: Option<Kubernetes>,
    #[serde(deserialize_with = "given")]
    fleet_lock: Option<FleetLock>,
    #[serde(deserialize_with = "present")]
    slurm: Option<Slurm>,
    #[serde(deserialize_with = "present")]
    reboot_required: Option<RebootRequired>,
    #[serde(deserialize_with = "or_default")]
    repair: Repair,
    #[serde(deserialize_with = "or_default")]
    fleet: FleetSettings,
}

/// An empty `fleetLock:` must not leave the node free to take a slot by itself.
fn given<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<FleetLock>, D::Error> {
    Option::deserialize(from)?.map(Some).ok_or_else(|| serde::de::Error::missing_field("url"))
}

impl Config {
    /// Only the default file may be absent.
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
            file.anchor_paths(folder);
        }
        let bad = |cause| BadFile::new(path.as_deref().unwrap_or(DEFAULT_FILE.as_ref()), cause);
        if file.kubernetes.is_some() && file.fleet_lock.is_some() {
            return Err(bad("a slot comes from `kubernetes` or from `fleetLock`, not from both"));
        }
        if file
            .reboot_required
            .as_ref()
            .is_some_and(|it| it.sentinel.is_some() && it.command.is_some())
        {
            return Err(bad("`rebootRequired` takes a `sentinel` or a `command`, not both"));
        }
        let named = |name: &String| !name.is_empty();
        let node_name = (file.node_name.filter(named))
            .or_else(|| env::var("NODE_NAME").ok().filter(named))
            .or_else(|| sysinfo::System::host_name().ok())
            .ok_or_else(|| bad("this machine has no host name; set `nodeName`"))?;
        let located = file.state_dir.is_some() || file.socket.is_some();
        let system_paths = Paths::system_for_user(file.state_dir.clone(), file.socket.clone());
        let paths = Paths::with_defaults(file.state_dir, file.socket)
            .ok_or_else(|| bad("neither HOME nor XDG_STATE_HOME is set; set `stateDir`"))?;
        let is_system_file = path.as_deref() == Some(DEFAULT_FILE.as_ref());
        Ok(Self {
            system_paths: system_paths.filter(|_| is_system_file || !located),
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
            fleet: file.fleet,
        })
    }
}

impl File {
    /// A relative path is relative to the file, so that every command finds the same place.
    fn anchor_paths(&mut self, folder: &Path) {
        let Host { root, sysfs, procfs, kmsg } = &mut self.host;
        let optional = [
            self.state_dir.as_mut(),
            self.socket.as_mut(),
            self.health.nvml_library.as_mut(),
            self.maintenance.sources.auth_file.as_mut(),
            self.maintenance.sources.ca_file.as_mut(),
            self.kubernetes.as_mut().and_then(|kubernetes| kubernetes.kubeconfig.as_mut()),
            self.fleet_lock.as_mut().and_then(|it| it.ca_file.as_mut()),
            self.reboot_required.as_mut().and_then(|it| it.sentinel.as_mut()),
        ];
        let of_slurm = self.slurm.iter_mut().flat_map(|it| [it.conf.as_mut(), it.bin_dir.as_mut()]);
        for path in
            optional.into_iter().chain(of_slurm).flatten().chain([root, sysfs, procfs, kmsg])
        {
            *path = match (path.strip_prefix("~"), env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&path),
            };
        }
    }
}

impl Config {
    /// `None` unless `slurm` is configured.
    pub fn slurm_scheduler(&self) -> Option<Scheduler> {
        Some(Scheduler::new(self.slurm.clone()?, &self.host, &self.node_name))
    }
}
