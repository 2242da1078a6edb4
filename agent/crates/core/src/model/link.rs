//! The settings and the state of an agent's link to its cluster. They are here so that the config and
//! the status need no Kubernetes library.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::Name;
use super::period::Period;

/// The `kubernetes` section of the config.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kubernetes {
    /// Absent in a pod, which has a service account.
    #[schemars(skip)]
    pub kubeconfig: Option<PathBuf>,
    /// The chart's namespace, which has the Secrets of `secretEnv`. A pod is in it.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    pub heartbeat: Period,
    /// Whether `agent fleet logs` may fetch what steps have printed.
    pub share_step_output: bool,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            namespace: None,
            heartbeat: Period::minutes(5),
            share_step_output: true,
        }
    }
}

/// Whether the agent reaches the API server. With neither a connection nor an error, it is still
/// making its first attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub connected: bool,
    pub error: Option<String>,
}
