//! The one object that lists every slot. Each change to it is a compare-and-swap.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Moment;
use crate::package::Labels;

pub const NAME: &str = "slots";

#[derive(
    Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, CustomResource,
)]
#[kube(group = "nodekeeper.dev", version = "v1alpha1", kind = "SlotLedger")]
#[kube(doc = "Every slot in the cluster. Read it with `agent fleet slots`.")]
#[kube(printcolumn(name = "Last grant", type_ = "integer", json_path = ".spec.lastGrant"))]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// Grants are numbered, and no number is used twice.
    pub last_grant: u64,
    pub slots: Vec<Slot>,
    /// Nodes that gave up a slot in the middle of a job. They stay cordoned, and count as failed.
    pub set_aside: Vec<Slot>,
    /// An uninstall is under way, and nothing is granted before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_until: Option<Moment>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    pub number: u64,
    pub rollout: String,
    pub node: String,
    pub node_uid: String,
    /// The NodeState that the grant may be delivered to.
    pub state_uid: String,
    /// As they were at the grant, so that a label that vanishes during the job frees nothing.
    pub labels: Labels,
    pub since: Moment,
    pub drains: bool,
    /// The Rollout's tolerations and limits, as JSON. They outlast its deletion.
    pub terms: String,
    /// It has been decided to set the node aside.
    pub leaving: bool,
}

impl Ledger {
    /// The slots, and the nodes that are set aside.
    pub fn all(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().chain(&self.set_aside)
    }
}

impl Slot {
    pub fn is_for(&self, node: &str, node_uid: &str) -> bool {
        self.node == node && self.node_uid == node_uid
    }
}
