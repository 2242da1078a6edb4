//! The config file as it is written, before defaults are filled in.

use std::env;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::model::document::{or_default, present};
use nodekeeper_core::model::link::Kubernetes;
use nodekeeper_core::planner::settings::FleetSettings;
use nodekeeper_core::selftest::settings::SelfTestSettings;
use nodekeeper_core::slot::requests::Repair;
use nodekeeper_core::text;
use nodekeeper_node::coordinator::settings::{FleetLock, RebootRequired, Slurm};
use nodekeeper_node::host::Host;
use serde::{Deserialize, Deserializer, de};

use crate::web::address::Address;

/// The chart's schema is derived from this. It skips what the chart sets, and what a pod has no use for.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct File {
    #[cfg_attr(test, schemars(skip))]
    pub node_name: Option<String>,
    #[cfg_attr(test, schemars(skip))]
    pub state_dir: Option<PathBuf>,
    #[cfg_attr(test, schemars(skip))]
    pub socket: Option<PathBuf>,
    #[cfg_attr(test, schemars(skip))]
    pub listen: Option<Address>,
    #[serde(deserialize_with = "or_default")]
    #[cfg_attr(test, schemars(skip))]
    pub host: Host,
    #[serde(deserialize_with = "or_default")]
    pub health: HealthSettings,
    #[serde(deserialize_with = "or_default")]
    pub maintenance: MaintenanceSettings,
    #[serde(deserialize_with = "present")]
    pub kubernetes: Option<Kubernetes>,
    #[serde(deserialize_with = "fleet_lock_with_url")]
    #[cfg_attr(test, schemars(skip))]
    pub fleet_lock: Option<FleetLock>,
    #[serde(deserialize_with = "present")]
    pub slurm: Option<Slurm>,
    #[serde(deserialize_with = "present")]
    pub reboot_required: Option<RebootRequired>,
    #[serde(deserialize_with = "or_default")]
    pub repair: Repair,
    #[serde(deserialize_with = "or_default")]
    pub self_test: SelfTestSettings,
    #[serde(deserialize_with = "or_default")]
    #[cfg_attr(test, schemars(skip))]
    pub fleet: FleetSettings,
}

/// Refuses an empty `fleetLock:`. Reading it as absent would let the node take a slot by itself.
fn fleet_lock_with_url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<FleetLock>, D::Error> {
    Option::deserialize(from)?.map(Some).ok_or_else(|| de::Error::missing_field("url"))
}

impl File {
    /// Refuses settings that are each valid, but exclude each other.
    pub fn validate(&self) -> Result<(), &'static str> {
        if self.kubernetes.is_some() && !cfg!(feature = "remote") {
            return Err(text::NO_REMOTE_FEATURE);
        }
        if self.kubernetes.is_some() && self.fleet_lock.is_some() {
            return Err("a slot comes from `kubernetes` or from `fleetLock`, not from both");
        }
        if let Some(trigger) = &self.reboot_required
            && trigger.sentinel.is_some()
            && trigger.command.is_some()
        {
            return Err("`rebootRequired` takes a `sentinel` or a `command`, not both");
        }
        if self.self_test.has_no_test() {
            return Err("`selfTest.builtIn` is false, so `selfTest.commands` needs a command");
        }
        Ok(())
    }

    /// Expands `~`, and resolves relative paths against the file's `folder`, so that every command
    /// finds the same place whatever its working directory.
    pub fn make_paths_absolute(&mut self, folder: &Path) {
        for path in self.paths_mut() {
            *path = match (path.strip_prefix("~"), env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => folder.join(&path),
            };
        }
    }

    fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Host { root, sysfs, procfs, kmsg } = &mut self.host;
        let optional = [
            self.state_dir.as_mut(),
            self.socket.as_mut(),
            self.health.nvml_library.as_mut(),
            self.self_test.cuda_library.as_mut(),
            self.maintenance.sources.auth_file.as_mut(),
            self.maintenance.sources.ca_file.as_mut(),
            self.kubernetes.as_mut().and_then(|kubernetes| kubernetes.kubeconfig.as_mut()),
            self.fleet_lock.as_mut().and_then(|lock| lock.ca_file.as_mut()),
            self.reboot_required.as_mut().and_then(|trigger| trigger.sentinel.as_mut()),
        ];
        let of_slurm =
            self.slurm.iter_mut().flat_map(|slurm| [slurm.conf.as_mut(), slurm.bin_dir.as_mut()]);
        optional.into_iter().chain(of_slurm).flatten().chain([root, sysfs, procfs, kmsg])
    }
}
