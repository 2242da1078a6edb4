//! What agents and the controller share: our Kubernetes objects, and a client with deadlines.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

pub mod budget;
pub mod client;
pub mod condition;
pub mod ledger;
pub mod node_state;
pub mod object;
pub mod rollout;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub fn definitions() -> [CustomResourceDefinition; 4] {
    [
        rollout::Rollout::crd(),
        budget::Budget::crd(),
        node_state::NodeState::crd(),
        ledger::SlotLedger::crd(),
    ]
}

/// A moment in one of our objects, to the second.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[schemars(description = "")]
pub struct Moment(#[schemars(with = "String", extend("format" = "date-time"))] pub jiff::Timestamp);

impl Moment {
    pub fn now() -> Self {
        Self(jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default())
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> std::time::Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }

    pub fn plus(self, duration: std::time::Duration) -> Self {
        Self(self.0.saturating_add(duration).unwrap_or(jiff::Timestamp::MAX))
    }
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0}", self.0)
    }
}
