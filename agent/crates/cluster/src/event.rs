//! Posts an Event about a node.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use nodekeeper_core::slot::events::NodeEvent;

use crate::client::{Error, call};
use crate::clock;

pub async fn post(client: &Client, node: &str, event: NodeEvent) -> Result<Event, Error> {
    let now = Some(Time(clock::now().0));
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("nodekeeper-".into()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            kind: Some("Node".into()),
            name: Some(node.to_owned()),
            // The name in place of the UID is the kubelet's convention, and what every version of `kubectl describe` looks for.
            uid: Some(node.to_owned()),
            ..ObjectReference::default()
        },
        source: Some(EventSource {
            component: Some("nodekeeper".into()),
            host: Some(node.to_owned()),
        }),
        type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason.into()),
        message: Some(event.message),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    call(Api::namespaced(client.clone(), "default").create(&PostParams::default(), &event)).await
}
