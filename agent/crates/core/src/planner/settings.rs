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
