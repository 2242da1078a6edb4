//! The cluster as a whole: who may go down next, and why the rest wait.
//!
//! [`taints`], [`eligibility`], the [`planner`], the [`summary`] and [`capacity`] are pure, over a
//! [`model::Fleet`]. The [`controller`] and the [`drain`] do the I/O.

pub mod capacity;
pub mod controller;
pub mod drain;
pub mod eligibility;
pub mod manifest;
pub mod marks;
pub mod model;
#[cfg(test)]
mod model_check;
mod node_object;
pub mod outlook;
pub mod planner;
pub mod policy;
mod preview;
pub mod read;
mod rivals;
pub mod summary;
pub mod taints;
pub mod uninstall;
pub mod watch;
mod windows;
pub mod workload;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::document::or_default;
use crate::package::{Toleration, TolerationOperator};

/// Settings for the `agent fleet` commands.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "or_default")]
    contexts: BTreeMap<String, ContextSettings>,
    /// Whether the cluster has the feature gate for `Gt` and `Lt` switched on.
    comparison_operators: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ContextSettings {
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<Toleration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { tolerations: Vec::new(), contexts: BTreeMap::new(), comparison_operators: true }
    }
}

impl Settings {
    /// The tolerations of the user's workloads: those `given`, or else the configured ones.
    pub fn tolerations(
        &self,
        given: Option<Vec<Toleration>>,
        context: Option<&str>,
    ) -> Vec<Toleration> {
        let additions = context.and_then(|name| self.contexts.get(name)).map(|it| &it.tolerations);
        let configured =
            || self.tolerations.iter().chain(additions.into_iter().flatten()).cloned().collect();
        let mut tolerations = given.unwrap_or_else(configured);
        let compares = |it: &Toleration| {
            matches!(it.operator, TolerationOperator::Gt | TolerationOperator::Lt)
        };
        tolerations.retain(|it| self.comparison_operators || !compares(it));
        tolerations
    }
}
