//! The view behind `agent fleet nodes`: which nodes and GPUs a workload with certain tolerations
//! could use. Its JSON keys are a contract.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::silence;
use crate::model::finding::Verdict;
use crate::model::quarantine::Quarantine;
use crate::model::selection::Toleration;
use crate::model::time::Moment;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::gpus::{DeviceKind, Gpus, Resources};
use crate::planner::quarantine;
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
    pub quarantine: Option<Quarantine>,
    pub silent_since: Option<Moment>,
    pub physical_gpus: Option<u64>,
    /// The sum over the node's pods, or `None` without the right to list pods.
    pub requested: Option<Resources>,
    /// `None` without the right to list ResourceClaims.
    pub free_under_dra: Option<u64>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<Quarantine>,
    /// The host has no Node, so what could use it is another scheduler's jobs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub bare_metal: bool,
    /// When the agent last reported, if it has missed its heartbeats since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<Moment>,
    /// The capacity of `nvidia.com/gpu`, whatever that stands for on this node.
    pub gpus: u64,
    /// What is left of `nvidia.com/gpu`. `None` without the right to list pods.
    pub free_gpus: Option<u64>,
    /// `None` if the node has GPUs, and nothing says how many.
    pub physical_gpus: Option<u64>,
    pub devices: Vec<Devices>,
    pub taints: Vec<JudgedTaint>,
    /// When a `NoExecute` taint would remove a running pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicts_after_seconds: Option<u64>,
}

/// The devices of one kind that pods can ask for.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Devices {
    pub kind: DeviceKind,
    pub count: u64,
    /// `None` without the right to list pods, or ResourceClaims.
    pub free: Option<u64>,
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
    /// This and the next leave out the nodes whose number is not known.
    pub physical_gpus: u64,
    pub usable_physical_gpus: u64,
    pub devices: Vec<Devices>,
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
    Quarantined,
    /// This and the next are only for a host with no Node, of which nothing else says that it is up.
    AgentSilent,
    NoAgent,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Row {
    pub fn new(capacity: NodeCapacity, tolerations: &[Toleration]) -> Self {
        let NodeCapacity {
            name,
            node,
            is_ready,
            quarantine,
            silent_since,
            physical_gpus,
            requested,
            free_under_dra,
        } = capacity;
        let judge = |taint: &Taint| JudgedTaint {
            tolerated: is_tolerated(taint, tolerations),
            taint: taint.clone(),
        };
        let taints: Vec<_> = node.taints.iter().map(judge).collect();
        let mut reasons = reasons(&node, is_ready, &taints);
        reasons.extend(quarantine.is_some().then_some(Reason::Quarantined));
        let usable = reasons.is_empty();
        let Gpus { capacity, allocatable, dra } = node.gpus;
        let if_usable = |free| if usable { free } else { Some(0) };
        let of_resource = |kind, amount: fn(Resources) -> u64| {
            let unused = requested.map(|used| amount(allocatable).saturating_sub(amount(used)));
            Devices { kind, count: amount(capacity), free: if_usable(unused) }
        };
        let gpu_resource =
            of_resource(node.gpus.kind_of_gpu_resource(&node.labels, physical_gpus), |all| all.gpu);
        let devices = sum_by_kind([
            gpu_resource,
            of_resource(DeviceKind::Share, |all| all.shared),
            of_resource(DeviceKind::Mig, |all| all.mig),
            Devices { kind: DeviceKind::Dra, count: dra, free: if_usable(free_under_dra) },
        ]);
        Self {
            name,
            usable,
            reasons,
            quarantine,
            bare_metal: false,
            silent_since,
            gpus: gpu_resource.count,
            free_gpus: gpu_resource.free,
            physical_gpus,
            devices,
            taints,
            evicts_after_seconds: taints::eviction_delay(&node.taints, tolerations),
        }
    }

    /// The row of a host with no Node, which is judged by its agent's report.
    fn of_bare_metal(fleet: &Fleet, name: &str, node: &Node) -> Self {
        let status = fleet.report(name, &node.uid).map(|(_, status)| status);
        let verdict = status.and_then(|status| Some(status.health.as_ref()?.verdict));
        let has_grant =
            fleet.states.get(name).is_some_and(|state| state.spec.open_grant().is_some());
        let quarantine = quarantine::in_force(fleet, name, node);
        let silent_since = silence::since(fleet, name, node);
        let reasons = [
            (Reason::Hardware, verdict == Some(Verdict::NotReady)),
            (Reason::Maintenance, has_grant || status.is_some_and(|status| status.under_way)),
            (Reason::Quarantined, quarantine.is_some()),
            (Reason::AgentSilent, silent_since.is_some()),
            (Reason::NoAgent, status.is_none()),
        ];
        let reasons: Vec<_> =
            reasons.into_iter().filter_map(|(reason, applies)| applies.then_some(reason)).collect();
        Self {
            name: name.to_owned(),
            usable: reasons.is_empty(),
            reasons,
            quarantine,
            bare_metal: true,
            silent_since,
            gpus: 0,
            free_gpus: Some(0),
            physical_gpus: status.map(|status| status.gpus.unwrap_or(0).into()),
            devices: Vec::new(),
            taints: Vec::new(),
            evicts_after_seconds: None,
        }
    }
}

/// One entry for each kind of which there is a device.
fn sum_by_kind(all: impl IntoIterator<Item = Devices>) -> Vec<Devices> {
    let mut sums = BTreeMap::new();
    for Devices { kind, count, free } in all.into_iter().filter(|devices| devices.count > 0) {
        let sum = sums.entry(kind).or_insert(Devices { kind, count: 0, free: Some(0) });
        sum.count += count;
        sum.free = [sum.free, free].into_iter().sum();
    }
    sums.into_values().collect()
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
    /// `of_nodes` has a row for each Node. This adds the fleet's hosts that have none.
    pub fn new(of_nodes: Vec<Row>, fleet: &Fleet) -> Self {
        let mut by_name: BTreeMap<_, _> =
            of_nodes.into_iter().map(|row| (row.name.clone(), row)).collect();
        for (name, node) in fleet.nodes.iter().filter(|(_, node)| node.is_bare_metal) {
            by_name.entry(name.clone()).or_insert_with(|| Row::of_bare_metal(fleet, name, node));
        }
        let nodes: Vec<_> = by_name.into_values().collect();
        let usable = || nodes.iter().filter(|row| row.usable);
        let totals = Totals {
            gpus: nodes.iter().map(|row| row.gpus).sum(),
            usable_gpus: usable().map(|row| row.gpus).sum(),
            free_gpus: nodes.iter().map(|row| row.free_gpus).sum(),
            physical_gpus: nodes.iter().filter_map(|row| row.physical_gpus).sum(),
            usable_physical_gpus: usable().filter_map(|row| row.physical_gpus).sum(),
            devices: sum_by_kind(nodes.iter().flat_map(|row| &row.devices).copied()),
        };
        Self { nodes, totals }
    }
}
