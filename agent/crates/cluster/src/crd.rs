//! The custom resources. Each wraps a spec and a status from the model, which knows nothing of kube.
//!
//! Each has short names, since other projects have the same kinds: `kubectl get rollouts` may list Argo's.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ObjectMeta;
use kube::{CustomResource, CustomResourceExt};
use nodekeeper_core::model::node_state::BARE_METAL_LABEL;
use nodekeeper_core::model::{
    budget, command, ledger, node_call, node_state, revision, rollout, rollout_status,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::admission;

pub(crate) const HOW_TO_UPGRADE_CRDS: &str =
    "upgrade the chart, or run `agent crds | kubectl apply -f -`";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "nodekeeper.dev",
    version = "v1alpha1",
    kind = "Rollout",
    status = "rollout_status::Status"
)]
#[kube(category = "nodekeeper", shortname = "nkrollout", shortname = "nkrollouts")]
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
pub struct RolloutSpec(pub rollout::Spec);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "nodekeeper.dev", version = "v1alpha1", kind = "Budget", status = "budget::Status")]
#[kube(category = "nodekeeper", shortname = "nkbudget", shortname = "nkbudgets")]
#[kube(doc = "How many nodes may be in maintenance, where and when, whichever Rollout asks.")]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.selected"))]
#[kube(printcolumn(name = "Slots", type_ = "integer", json_path = ".status.slots"))]
#[kube(printcolumn(name = "Max slots", type_ = "integer", json_path = ".status.maxSlots"))]
#[kube(printcolumn(name = "Unavailable", type_ = "integer", json_path = ".status.unavailable"))]
#[kube(printcolumn(
    name = "Max unavailable",
    type_ = "integer",
    json_path = ".status.maxUnavailable"
))]
#[kube(printcolumn(
    name = "State",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
    priority = 1
))]
#[serde(transparent)]
pub struct BudgetSpec(pub budget::Spec);

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "nodekeeper.dev",
    version = "v1alpha1",
    kind = "NodeState",
    status = "node_state::Status"
)]
#[kube(category = "nodekeeper", shortname = "nkstate", shortname = "nkstates")]
#[kube(doc = "One node's work and slot, and what its agent reports.", derive = "Default")]
// A column shows the first value that its path finds.
#[kube(printcolumn(
    name = "Health",
    type_ = "string",
    json_path = ".status['silence','health'].verdict"
))]
#[kube(printcolumn(name = "Slot", type_ = "integer", json_path = ".spec.grant.number"))]
#[kube(printcolumn(name = "Rollout", type_ = "string", json_path = ".status.job.rollout"))]
#[kube(printcolumn(name = "Stage", type_ = "string", json_path = ".status.job.stage"))]
#[kube(printcolumn(name = "Job", type_ = "string", json_path = ".status.job.state"))]
#[kube(printcolumn(name = "Heartbeat", type_ = "date", json_path = ".status.heartbeat"))]
#[kube(printcolumn(
    name = "Waiting for",
    type_ = "string",
    json_path = ".status.waitingFor",
    priority = 1
))]
#[serde(transparent)]
pub struct NodeStateSpec(pub node_state::Spec);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "nodekeeper.dev", version = "v1alpha1", kind = "SlotLedger")]
#[kube(category = "nodekeeper", shortname = "nkledger", shortname = "nkledgers")]
#[kube(doc = "Every slot in the cluster. Read it with `agent fleet slots`.")]
#[kube(printcolumn(name = "Last grant", type_ = "integer", json_path = ".spec.lastGrant"))]
#[serde(transparent)]
pub struct SlotLedgerSpec(pub ledger::Ledger);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "nodekeeper.dev", version = "v1alpha1", kind = "RolloutRevision")]
#[kube(shortname = "nkrevision", shortname = "nkrevisions")]
#[kube(doc = "Packages that a Rollout has had. Read them with `agent fleet revisions`.")]
#[kube(printcolumn(name = "Rollout", type_ = "string", json_path = ".spec.rollout"))]
#[kube(printcolumn(name = "Revision", type_ = "integer", json_path = ".spec.number"))]
#[kube(printcolumn(name = "Promotion", type_ = "string", json_path = ".spec.promotion"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(transparent)]
pub struct RolloutRevisionSpec(pub revision::Record);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "nodekeeper.dev",
    version = "v1alpha1",
    kind = "FleetCommand",
    status = "command::Status"
)]
#[kube(shortname = "nkcommand", shortname = "nkcommands")]
#[kube(doc = "One `agent fleet` command, and who ran it. Read them with `agent fleet audit`.")]
#[kube(printcolumn(name = "By", type_ = "string", json_path = ".spec.by"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(transparent)]
pub struct FleetCommandSpec(pub command::Spec);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "nodekeeper.dev",
    version = "v1alpha1",
    kind = "NodeAnswer",
    status = "node_call::Answer"
)]
#[kube(doc = "A node's answer to an `agent fleet` command. It lasts a few minutes at most.")]
pub struct NodeAnswerSpec {}

// A kind of its own, so that reading it is a right of its own.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "nodekeeper.dev",
    version = "v1alpha1",
    kind = "StepOutput",
    status = "node_call::Answer"
)]
#[kube(doc = "A node's answer to `agent fleet logs`. It lasts a few minutes at most.")]
pub struct StepOutputSpec {}

pub fn definitions() -> Vec<CustomResourceDefinition> {
    vec![
        admission::tighten(Rollout::crd()),
        admission::tighten(Budget::crd()),
        NodeState::crd(),
        SlotLedger::crd(),
        RolloutRevision::crd(),
        FleetCommand::crd(),
        NodeAnswer::crd(),
        StepOutput::crd(),
    ]
}

/// Whether a NodeState belongs to a machine that has no Node.
pub fn is_bare_metal(metadata: &ObjectMeta) -> bool {
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(BARE_METAL_LABEL));
    label.is_some_and(|value| value == "true")
}
