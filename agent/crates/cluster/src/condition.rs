//! The condition that carries a node's verdict on its Node.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::api::{ApiResource, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::condition::{HardwareReady, TYPE, status, verdict};
use nodekeeper_core::model::time::Moment;
use serde_json::json;

use crate::client::{Error, call};
use crate::clock;
use crate::object::Object;

pub fn find<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

async fn patch(
    client: &Client,
    (name, uid): (&str, &str),
    condition: serde_json::Value,
) -> Result<Object, Error> {
    let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
    let nodes = Api::all_with(client.clone(), &ApiResource::erase::<Node>(&()));
    call(nodes.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch))).await
}

pub fn uid(node: &Node) -> String {
    node.uid().unwrap_or_default()
}

pub fn read(node: &Node) -> Option<HardwareReady> {
    let condition = find(node, TYPE)?;
    Some(HardwareReady {
        verdict: verdict(&condition.status),
        reason: condition.reason.clone().unwrap_or_default(),
        message: condition.message.clone().unwrap_or_default(),
    })
}

pub fn last_written(node: &Node) -> Option<Moment> {
    Some(Moment(find(node, TYPE)?.last_heartbeat_time.as_ref()?.0))
}

/// Touches no other condition. `turned` says that the verdict differs from the one there.
pub async fn write(
    ready: &HardwareReady,
    client: &Client,
    node: (&str, &str),
    turned: bool,
) -> Result<Object, Error> {
    let now = clock::now();
    let mut condition = serde_json::Map::from_iter([
        ("type".into(), json!(TYPE)),
        ("status".into(), json!(status(ready.verdict))),
        ("reason".into(), json!(ready.reason)),
        ("message".into(), json!(ready.message)),
        ("lastHeartbeatTime".into(), json!(now)),
    ]);
    condition.extend(turned.then(|| ("lastTransitionTime".into(), json!(now))));
    patch(client, node, condition.into()).await
}

pub async fn remove(client: &Client, node: (&str, &str)) -> Result<Object, Error> {
    patch(client, node, json!({"type": TYPE, "$patch": "delete"})).await
}
