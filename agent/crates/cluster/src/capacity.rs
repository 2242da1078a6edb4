//! Nodes and GPUs as a workload with certain tolerations would meet them. Pure.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::selection::Toleration;
use nodekeeper_core::planner::taints::{self, SCHEDULING, Taint};
use serde::Serialize;

use crate::node_object;
use crate::object::Object;

const GPU: &str = "nvidia.com/gpu";
/// A pod that asks for such a resource is given the toleration.
const RESOURCE_KEYS: [&str; 3] = [GPU, "amd.com/gpu", "google.com/tpu"];
const ROLE_PREFIXES: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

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

/// `requested` is what the pods on each node ask for.
pub fn row(
    mut node: Object,
    tolerations: &[Toleration],
    requested: Option<&BTreeMap<String, u64>>,
) -> Option<Row> {
    let (name, (view, status)) = (node.name_any(), node_object::read(&mut node).ok()?);
    let is_exempt = |it: &Taint| {
        RESOURCE_KEYS.contains(&&*it.key)
            || ROLE_PREFIXES.iter().any(|role| it.key.starts_with(role))
    };
    let judge = |taint: &Taint| JudgedTaint {
        tolerated: is_exempt(taint)
            || taints::first_untolerated([taint], tolerations, SCHEDULING).is_none(),
        taint: taint.clone(),
    };
    let judged: Vec<_> = view.taints.iter().map(judge).collect();
    let is_cordon = |it: &Taint| it.key == taints::UNSCHEDULABLE;
    let is_ready = status.condition("Ready") == Some("True");
    // No toleration overrides the first two: such a node takes no ordinary work.
    let findings = [
        (Reason::NotReady, !is_ready || view.taints.iter().any(Taint::is_lifecycle)),
        (Reason::Cordoned, view.cordon.unschedulable || view.taints.iter().any(is_cordon)),
        (
            Reason::UntoleratedTaint,
            judged
                .iter()
                .any(|it| !(it.tolerated || it.taint.is_lifecycle() || is_cordon(&it.taint))),
        ),
        (Reason::Hardware, view.hardware == Some(Verdict::NotReady)),
        (Reason::Maintenance, view.cordon.grant().is_some()),
    ];
    let reasons: Vec<_> =
        findings.into_iter().filter_map(|(reason, holds)| holds.then_some(reason)).collect();

    let allocatable = status.allocatable.gpus();
    let unused =
        requested.map(|all| allocatable.saturating_sub(all.get(&name).copied().unwrap_or(0)));
    Some(Row {
        name,
        usable: reasons.is_empty(),
        gpus: view.gpus,
        free_gpus: if reasons.is_empty() { unused } else { Some(0) },
        reasons,
        taints: judged,
        evicts_after_seconds: taints::eviction_delay(&view.taints, tolerations),
    })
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

fn gpus(resources: Option<&BTreeMap<String, Quantity>>) -> Option<u64> {
    node_object::whole_number(&resources?.get(GPU)?.0)
}

/// As the scheduler counts: init containers run one at a time, beside the sidecars before them.
pub fn requested_gpus(pod: &Pod) -> u64 {
    let Some(spec) = &pod.spec else { return 0 };
    let asks = |container: &Container| {
        let resources = container.resources.as_ref();
        resources
            .and_then(|it| gpus(it.requests.as_ref()).or(gpus(it.limits.as_ref())))
            .unwrap_or(0)
    };
    let (mut sidecars, mut peak) = (0, 0);
    for init in spec.init_containers.iter().flatten() {
        peak = peak.max(sidecars + asks(init));
        if init.restart_policy.as_deref() == Some("Always") {
            sidecars += asks(init);
        }
    }
    peak.max(sidecars + spec.containers.iter().map(asks).sum::<u64>())
}
