//! The one object that lists every slot. Each change to it is a compare-and-swap.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hold::Hold;
use super::selection::{Labels, Share};
use super::time::Moment;

pub const NAME: &str = "slots";
pub const EVERY_NODE: &str = "*";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// Grants are numbered, and no number is used twice.
    pub last_grant: u64,
    pub slots: Vec<Slot>,
    /// Nodes that gave up a slot in the middle of a job. They stay cordoned, and count as failed.
    pub set_aside: Vec<Slot>,
    /// The labels that slots record: those that some selector or domain reads.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub label_keys: BTreeSet<String>,
    /// By Rollout: its tolerations and limits, as JSON. They outlast its deletion.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub terms: BTreeMap<String, String>,
    /// They are kept here so that a grant and its place in a batch are one write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
    /// The latest Rollout last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timings: Vec<Timing>,
    /// By node, or under `*` for every node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub holds: BTreeMap<String, Hold>,
    /// The controller's flag, kept here so that `agent fleet why` judges as the controller does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair_limit: Option<Share>,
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
    /// It has been decided to set the node aside.
    pub leaving: bool,
}

/// The current batch of one compartment of a Rollout that has a strategy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Batch {
    pub rollout: String,
    /// Empty for the nodes that are in none.
    pub compartment: String,
    /// A digest of the packages and the strategy. When it changes, the batches start afresh.
    pub edition: String,
    pub number: u32,
    pub size: u32,
    /// The nodes that were granted a slot, each with the fatal findings that it already had.
    pub members: BTreeMap<String, Vec<String>>,
    pub had_failure: bool,
    /// Set once the last member has given up its slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_ends: Option<Moment>,
    /// By node: a fatal finding that was new in this soak or an earlier one, and has not cleared.
    pub faults: BTreeMap<String, String>,
}

/// How long a Rollout's latest jobs held their slots.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Timing {
    pub rollout: String,
    pub packages: Vec<String>,
    pub seconds: Vec<u32>,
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
