//! Posts an Event about a node or a Rollout.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use nodekeeper_core::slot::events::NodeEvent;

use crate::client::{Error, call};
use crate::clock;
use crate::crd::Rollout;

pub enum About {
    Node(String),
    Rollout { name: String, uid: Option<String> },
}

impl About {
    fn reference(&self) -> ObjectReference {
        match self {
            Self::Node(name) => ObjectReference {
                kind: Some("Node".into()),
                name: Some(name.clone()),
                // The name in place of the UID is the kubelet's convention, and what every version of `kubectl describe` looks for.
                uid: Some(name.clone()),
                ..ObjectReference::default()
            },
            Self::Rollout { name, uid } => ObjectReference {
                api_version: Some(Rollout::api_version(&()).into()),
                kind: Some(Rollout::kind(&()).into()),
                name: Some(name.clone()),
                uid: uid.clone(),
                ..ObjectReference::default()
            },
        }
    }
}

/// Tries once, and logs a failure.
pub async fn post(client: &Client, node: &str, event: NodeEvent) {
    let metadata = ObjectMeta { generate_name: Some("nodekeeper-".into()), ..Default::default() };
    if let Err(error) = create(client, metadata, &About::Node(node.to_owned()), &event).await {
        tracing::warn!("cannot post an Event: {error}");
    }
}

/// Fails with a conflict if an Event of this name is there already.
pub async fn post_named(
    client: &Client,
    name: &str,
    about: &About,
    event: &NodeEvent,
) -> Result<Event, Error> {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    create(client, metadata, about, event).await
}

/// Kubernetes keeps the Events of objects that have no namespace in `default`.
async fn create(
    client: &Client,
    metadata: ObjectMeta,
    about: &About,
    event: &NodeEvent,
) -> Result<Event, Error> {
    let now = Some(Time(clock::now().0));
    let host = match about {
        About::Node(name) => Some(name.clone()),
        About::Rollout { .. } => None,
    };
    let event = Event {
        metadata,
        involved_object: about.reference(),
        source: Some(EventSource { component: Some("nodekeeper".into()), host }),
        type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason.into()),
        message: Some(event.message.clone()),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Event::default()
    };
    call(Api::namespaced(client.clone(), "default").create(&PostParams::default(), &event)).await
}
