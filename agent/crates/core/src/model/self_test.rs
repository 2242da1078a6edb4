//! What a NodeState says of self-tests: the cluster's request, and the node's latest result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::author::Author;
use super::time::Moment;
use crate::selftest::result::Report;

/// Asks the node for a self-test under a slot and a drain. Removing it calls off one that has not begun.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelfTestRequest {
    /// The node takes up each higher number once.
    pub number: u64,
    #[serde(flatten)]
    pub author: Author,
    /// The controller has asked, and lifts the start-up taint once it has the answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub new_node: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SelfTestStatus {
    /// The agent's config has `selfTest.newNodes: true`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub new_nodes: bool,
    /// The number of the latest request that has had its self-test, or was called off on the node.
    pub answered: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<LastSelfTest>,
}

/// The tests that did not pass, and the lowest value of each other test.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct LastSelfTest {
    pub at: Moment,
    #[serde(flatten)]
    pub report: Report,
}
