//! The `fleet` section of the config file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::document::or_default;
use crate::model::selection::{Toleration, TolerationOperator};

/// Settings for the `agent fleet` commands.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct FleetSettings {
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

impl Default for FleetSettings {
    fn default() -> Self {
        Self { tolerations: Vec::new(), contexts: BTreeMap::new(), comparison_operators: true }
    }
}

impl FleetSettings {
    /// The tolerations of the user's workloads: those `given`, or else the configured ones.
    pub fn tolerations(
        &self,
        given: Option<Vec<Toleration>>,
        context: Option<&str>,
    ) -> Vec<Toleration> {
        let mut tolerations = given.unwrap_or_else(|| self.configured_tolerations(context));
        if !self.comparison_operators {
            tolerations.retain(|toleration| {
                !matches!(toleration.operator, TolerationOperator::Gt | TolerationOperator::Lt)
            });
        }
        tolerations
    }

    fn configured_tolerations(&self, context: Option<&str>) -> Vec<Toleration> {
        let mut tolerations = self.tolerations.clone();
        if let Some(settings) = context.and_then(|name| self.contexts.get(name)) {
            tolerations.extend_from_slice(&settings.tolerations);
        }
        tolerations
    }
}
