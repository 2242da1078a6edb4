//! The Rollout as a Kubernetes object.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Moment;
use crate::package;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "nodekeeper.dev", version = "v1alpha1", kind = "Rollout", status = "Status")]
#[kube(doc = "Packages to put on a set of nodes, a few nodes at a time.")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.counts.selected"))]
#[kube(printcolumn(name = "Done", type_ = "integer", json_path = ".status.counts.done"))]
#[kube(printcolumn(name = "Working", type_ = "integer", json_path = ".status.counts.inProgress"))]
#[kube(printcolumn(name = "Blocked", type_ = "integer", json_path = ".status.counts.blocked"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.counts.failed"))]
#[kube(printcolumn(name = "Lost", type_ = "integer", json_path = ".status.counts.lost"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
    priority = 1
))]
#[serde(transparent)]
pub struct Spec(package::Spec);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub phase: Phase,
    pub counts: Counts,
    /// The current batch of each compartment that has a strategy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Batch {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub compartment: String,
    pub number: u32,
    /// Those that have been granted a slot in it so far.
    pub nodes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_ends: Option<Moment>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Complete,
    Paused,
    Halted,
    InProgress,
    Blocked,
    #[default]
    Waiting,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Each selected node is in one of the other counts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub selected: u32,
    pub done: u32,
    pub in_progress: u32,
    pub waiting: u32,
    pub blocked: u32,
    pub failed: u32,
    pub lost: u32,
    pub ignored: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: Moment,
}
