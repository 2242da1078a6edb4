//! The settings of an agent's link to its cluster.

use std::path::PathBuf;

use nodekeeper_core::model::period::Period;
use serde::{Deserialize, Serialize};

/// The `kubernetes` section of the config.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubernetes {
    /// Absent in a pod, which has a service account.
    pub kubeconfig: Option<PathBuf>,
    pub heartbeat: Period,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self { kubeconfig: None, heartbeat: Period::minutes(5) }
    }
}

/// That section, and what the link needs from the rest of the config.
pub struct LinkOptions {
    pub settings: Kubernetes,
    pub node_name: String,
    pub is_maintenance_enabled: bool,
    /// The agent drains the node in Slurm before it claims a grant.
    pub drains_itself: bool,
}
