//! The few fields of a Node that we read.

use nodekeeper_core::model::{condition, selection};
use nodekeeper_core::planner::cordon::Cordon;
use nodekeeper_core::planner::fleet::Node;
use nodekeeper_core::planner::other_tools;
use nodekeeper_core::planner::taints::Taint;
use serde::Deserialize;

use crate::object::Object;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<WireTaint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireTaint {
    key: String,
    value: Option<String>,
    effect: selection::Effect,
    time_added: Option<jiff::Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<Condition>,
    capacity: Resources,
    pub allocatable: Resources,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Default, Deserialize)]
pub struct Resources {
    #[serde(rename = "nvidia.com/gpu")]
    gpus: Option<String>,
}

impl Resources {
    pub fn gpus(&self) -> u64 {
        self.gpus.as_deref().and_then(whole_number).unwrap_or(0)
    }
}

/// The server writes one plainly, or with `k` for a round thousand.
pub fn whole_number(quantity: &str) -> Option<u64> {
    let (digits, scale) = quantity.strip_suffix('k').map_or((quantity, 1), |digits| (digits, 1000));
    Some(u64::from(digits.parse::<u32>().ok()?) * scale)
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&str> {
        self.conditions.iter().find(|it| it.kind == kind).map(|it| it.status.as_str())
    }
}

/// Takes the labels and annotations out of `object`.
pub fn read(object: &mut Object) -> Result<(Node, Status), String> {
    let (spec, status): (Spec, Status) = (object.spec()?, object.status()?);
    let taint = |it: WireTaint| Taint {
        key: it.key,
        value: it.value.filter(|value| !value.is_empty()),
        effect: it.effect,
        added: it.time_added,
    };
    let metadata = &mut object.metadata;
    let node = Node {
        other_tool: metadata.annotations.as_ref().and_then(other_tools::on_node),
        uid: metadata.uid.clone().unwrap_or_default(),
        labels: metadata.labels.take().unwrap_or_default(),
        taints: spec.taints.into_iter().map(taint).collect(),
        cordon: Cordon::new(spec.unschedulable, metadata.annotations.take().unwrap_or_default()),
        hardware: status.condition(condition::TYPE).map(condition::verdict),
        is_not_ready: status.condition("Ready").is_some_and(|it| it != "True"),
        gpus: status.capacity.gpus(),
        is_bare_metal: false,
    };
    Ok((node, status))
}
