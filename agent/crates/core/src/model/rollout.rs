//! The Rollout: its spec, and the part of it that one node acts on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::or_default;
use super::finding::Finding;
use super::names::Name;
use super::package::validate::{self, ValidationError};
use super::package::{MAX_PACKAGES, Package};
use super::period::Period;
use super::selection::{Drain, Selector, Share, Toleration};
use super::strategy::{Canary, Compartment, MAX_COMPARTMENTS, Strategy};

/// What a Rollout asks of one node.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rollout {
    pub name: Name,
    pub verify: Verify,
    pub packages: Vec<Package>,
    /// The faults that this Rollout repairs. `verify` fails while they last.
    #[serde(rename = "mends", default, skip_serializing_if = "Vec::is_empty")]
    pub repaired_faults: Vec<Finding>,
    /// Set only by `agent apply`. A cluster sends this beside the document.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub include_quarantined: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub self_test: bool,
}

impl Rollout {
    /// A Rollout whose job changes nothing, and only verifies the node.
    pub fn empty(name: Name, verify: Verify) -> Self {
        let (packages, repaired_faults) = (Vec::new(), Vec::new());
        Self {
            name,
            verify,
            packages,
            repaired_faults,
            include_quarantined: false,
            self_test: false,
        }
    }

    pub fn package(&self, name: &Name) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == *name)
    }

    /// The name of a package that both Rollouts have, if there is one.
    pub fn shared_package(&self, other: &Self) -> Option<&Name> {
        self.packages.iter().map(|package| &package.name).find(|name| other.package(name).is_some())
    }

    /// Checks the rules that span several fields or packages.
    pub fn validate(&self) -> Result<(), ValidationError> {
        validate::packages(&self.packages)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verify {
    #[default]
    Hardware,
    Checks,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NewNodes {
    #[default]
    InTurn,
    Immediately,
}

impl NewNodes {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Deserialize)]
pub enum ApiVersion {
    #[serde(rename = "nodekeeper.dev/v1alpha1")]
    V1Alpha1,
}

/// What to install, on which nodes, and how many of them may be out of service at once.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a field of the API")]
pub struct Spec<P = Package> {
    /// The nodes to run on. An empty selector selects every node.
    #[serde(default, deserialize_with = "or_default")]
    pub node_selector: Selector,
    #[serde(default, deserialize_with = "or_default")]
    #[schemars(length(max = 100))]
    pub tolerations: Vec<Toleration>,
    /// How many of the selected nodes may hold a slot at once.
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Share,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// How nodes are grouped into batches. Without a strategy, a freed slot is refilled at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    #[serde(default, deserialize_with = "or_default")]
    #[schemars(length(max = MAX_COMPARTMENTS))]
    pub compartments: Vec<Compartment>,
    /// A Rollout with a higher priority goes first, on a node and for a slot. No slot is revoked.
    #[serde(default)]
    pub priority: i32,
    /// How many failed or lost nodes may be set aside before the rollout halts.
    #[serde(default)]
    pub failure_limit: u32,
    /// A node that holds a slot and does not report for this long counts as lost.
    #[serde(default = "default_return_within")]
    pub return_within: Period,
    /// No node starts while this is set. Jobs that have begun go on.
    #[serde(default)]
    pub paused: bool,
    /// Also run on quarantined nodes, which stay out of service afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub include_quarantined: bool,
    /// Leave the nodes that someone else has cordoned, or drained in Slurm.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_cordoned: bool,
    /// With `immediately`, a node that still has the start-up taint waits for no window, batch or canary.
    #[serde(default, skip_serializing_if = "NewNodes::is_default")]
    pub new_nodes: NewNodes,
    /// A Node that is deleted in the middle of its job gives up its slot, and does not count as lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forget_deleted_nodes: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub drain: Drain,
    #[serde(default)]
    pub verify: Verify,
    /// Drain each node that changes, and have it pass its self-test before it returns to service.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub self_test: bool,
    #[schemars(length(max = MAX_PACKAGES))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub packages: Vec<P>,
}

const fn default_return_within() -> Period {
    Period::minutes(30)
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            node_selector: Selector::default(),
            tolerations: Vec::new(),
            budget: Share::default(),
            canary: None,
            strategy: None,
            compartments: Vec::new(),
            priority: 0,
            failure_limit: 0,
            return_within: default_return_within(),
            paused: false,
            include_quarantined: false,
            skip_cordoned: false,
            new_nodes: NewNodes::default(),
            forget_deleted_nodes: false,
            drain: Drain::default(),
            verify: Verify::default(),
            self_test: false,
            packages: Vec::new(),
        }
    }
}
