use std::path::PathBuf;

use nodekeeper_core::model::period::Period;
use serde::{Deserialize, Serialize};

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
