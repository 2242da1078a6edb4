//! Reads and writes the `HardwareReady` condition of a Node.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::api::{ApiResource, Patch, PatchParams};
use kube::{Api, Client};
use nodekeeper_core::model::condition::{HardwareReady, TYPE, status, verdict};
use nodekeeper_core::model::time::Moment;
use serde_json::json;

use crate::client::{Error, call};
use crate::clock;
use crate::object::Object;

/// The Node to write to. The UID keeps a write from reaching a new Node of the same name.
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    pub name: &'a str,
    pub uid: &'a str,
}

fn find(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == TYPE)
}

/// A strategic merge patch, so that the Node's other conditions are not touched.
async fn patch(
    client: &Client,
    NodeRef { name, uid }: NodeRef<'_>,
    condition: serde_json::Value,
) -> Result<Object, Error> {
    let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
    let nodes = Api::all_with(client.clone(), &ApiResource::erase::<Node>(&()));
    call(nodes.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch))).await
}

pub fn read(node: &Node) -> Option<HardwareReady> {
    let condition = find(node)?;
    Some(HardwareReady {
        verdict: verdict(&condition.status),
        reason: condition.reason.clone().unwrap_or_default(),
        message: condition.message.clone().unwrap_or_default(),
    })
}

pub fn last_written(node: &Node) -> Option<Moment> {
    Some(Moment(find(node)?.last_heartbeat_time.as_ref()?.0))
}

/// Sets the condition and its heartbeat time, and its transition time too if `is_new_verdict`.
pub async fn write(
    ready: &HardwareReady,
    client: &Client,
    node: NodeRef<'_>,
    is_new_verdict: bool,
) -> Result<Object, Error> {
    let now = clock::now();
    let mut condition = serde_json::Map::from_iter([
        ("type".into(), json!(TYPE)),
        ("status".into(), json!(status(ready.verdict))),
        ("reason".into(), json!(ready.reason)),
        ("message".into(), json!(ready.message)),
        ("lastHeartbeatTime".into(), json!(now)),
    ]);
    if is_new_verdict {
        condition.insert("lastTransitionTime".into(), json!(now));
    }
    patch(client, node, condition.into()).await
}

pub async fn remove(client: &Client, node: NodeRef<'_>) -> Result<Object, Error> {
    patch(client, node, json!({"type": TYPE, "$patch": "delete"})).await
}
