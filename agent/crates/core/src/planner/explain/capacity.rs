//! The view behind `agent fleet nodes`: which nodes and GPUs a workload with certain tolerations
//! could use. Its JSON keys are a contract.

use std::fmt;

use serde::Serialize;

use crate::model::finding::Verdict;
use crate::model::selection::Toleration;
use crate::planner::fleet::Node;
use crate::planner::taints::{self, SCHEDULING, Taint};

/// Kubernetes gives a pod that requests one of these resources the toleration of the same key.
const RESOURCE_KEYS: [&str; 3] = ["nvidia.com/gpu", "amd.com/gpu", "google.com/tpu"];
const ROLE_PREFIXES: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// One node, with the facts that this view needs and planning does not.
pub struct NodeCapacity {
    pub name: String,
    pub node: Node,
    /// The Node's `Ready` condition is there, and is `True`.
    pub is_ready: bool,
    pub allocatable_gpus: u64,
    /// The sum over the node's pods, or `None` without the right to list pods.
    pub requested_gpus: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub nodes: Vec<Row>,
    pub totals: Totals,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub usable: bool,
    pub reasons: Vec<Reason>,
    pub gpus: u64,
    /// `None` without the right to list pods.
    pub free_gpus: Option<u64>,
    pub taints: Vec<JudgedTaint>,
    /// When a `NoExecute` taint would remove a running pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicts_after_seconds: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct JudgedTaint {
    #[serde(flatten)]
    pub taint: Taint,
    pub tolerated: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub gpus: u64,
    pub usable_gpus: u64,
    pub free_gpus: Option<u64>,
}

/// Why a node is not usable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NotReady,
    Cordoned,
    UntoleratedTaint,
    Hardware,
    Maintenance,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Row {
    pub fn new(capacity: NodeCapacity, tolerations: &[Toleration]) -> Self {
        let NodeCapacity { name, node, is_ready, allocatable_gpus, requested_gpus } = capacity;
        let judge = |taint: &Taint| JudgedTaint {
            tolerated: is_tolerated(taint, tolerations),
            taint: taint.clone(),
        };
        let taints: Vec<_> = node.taints.iter().map(judge).collect();
        let reasons = reasons(&node, is_ready, &taints);
        let usable = reasons.is_empty();
        let unused = requested_gpus.map(|requested| allocatable_gpus.saturating_sub(requested));
        Self {
            name,
            usable,
            reasons,
            gpus: node.gpus,
            free_gpus: if usable { unused } else { Some(0) },
            taints,
            evicts_after_seconds: taints::eviction_delay(&node.taints, tolerations),
        }
    }
}

fn is_tolerated(taint: &Taint, tolerations: &[Toleration]) -> bool {
    RESOURCE_KEYS.contains(&taint.key.as_str())
        || ROLE_PREFIXES.iter().any(|role| taint.key.starts_with(role))
        || taints::first_untolerated([taint], tolerations, SCHEDULING).is_none()
}

/// Every reason why a workload cannot use `node`. No toleration overrides a node that is down or
/// cordoned, because such a node takes no ordinary work.
fn reasons(node: &Node, is_ready: bool, taints: &[JudgedTaint]) -> Vec<Reason> {
    let is_cordon = |taint: &Taint| taint.key == taints::UNSCHEDULABLE;
    let has_own_reason = |taint: &Taint| taint.is_lifecycle() || is_cordon(taint);
    let mut reasons = Vec::new();
    if !is_ready || node.taints.iter().any(Taint::is_lifecycle) {
        reasons.push(Reason::NotReady);
    }
    if node.cordon.unschedulable || node.taints.iter().any(is_cordon) {
        reasons.push(Reason::Cordoned);
    }
    if taints.iter().any(|judged| !judged.tolerated && !has_own_reason(&judged.taint)) {
        reasons.push(Reason::UntoleratedTaint);
    }
    if node.hardware == Some(Verdict::NotReady) {
        reasons.push(Reason::Hardware);
    }
    if node.cordon.grant().is_some() {
        reasons.push(Reason::Maintenance);
    }
    reasons
}

impl Report {
    pub fn new(nodes: Vec<Row>) -> Self {
        let totals = Totals {
            gpus: nodes.iter().map(|row| row.gpus).sum(),
            usable_gpus: nodes.iter().filter(|row| row.usable).map(|row| row.gpus).sum(),
            free_gpus: nodes.iter().map(|row| row.free_gpus).sum(),
        };
        Self { nodes, totals }
    }
}
