//! Evicts pods through the Eviction API, and remembers each attempt so that it can be retried.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::api::PostParams;
use kube::{Api, Client};
use nodekeeper_core::model::pod::Pod;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::client::{Error, call};

/// The same interval as `kubectl drain`.
const RETRY_AFTER: Duration = Duration::from_secs(5);
const MAX_CONCURRENT: usize = 8;

/// The latest attempt to evict each pod, by the pod's UID.
#[derive(Default)]
pub struct Evictions(BTreeMap<String, Attempt>);

struct Attempt {
    at: Instant,
    /// Why the eviction was refused or failed, as a whole statement.
    error: Option<String>,
}

impl Evictions {
    /// Forgets the attempts on all other pods.
    pub fn retain(&mut self, pods: &[&Pod]) {
        self.0.retain(|uid, _| pods.iter().any(|pod| pod.uid == *uid));
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.0.values().map(|attempt| attempt.at + RETRY_AFTER).min()
    }

    pub fn first_error(&self) -> Option<String> {
        self.0.values().find_map(|attempt| attempt.error.clone())
    }

    /// Evicts each of `pods` that has not been tried within the retry interval.
    pub async fn evict_due(&mut self, client: &Client, pods: &[&Pod]) {
        let mut requests = Vec::new();
        for pod in pods {
            if self.0.get(&pod.uid).is_none_or(|attempt| attempt.at.elapsed() >= RETRY_AFTER) {
                requests.push(async move { (pod, evict(client, pod).await) });
            }
        }
        let results: Vec<_> =
            stream::iter(requests).buffer_unordered(MAX_CONCURRENT).collect().await;
        for (pod, result) in results {
            let error = result.err().map(|cause| format!("pod {pod} cannot be evicted: {cause}"));
            self.0.insert(pod.uid.clone(), Attempt { at: Instant::now(), error });
        }
    }
}

/// A pod that has already gone counts as evicted.
async fn evict(client: &Client, pod: &Pod) -> Result<(), String> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        // The name may have passed to a new pod on another node.
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    });
    let api = Api::<core::Pod>::namespaced(client.clone(), &pod.namespace);
    let params = PostParams::default();
    match call(api.create_subresource::<_, Value>("eviction", &pod.name, &params, &eviction)).await
    {
        Ok(_) => Ok(()),
        Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
        Err(Error::Refused(status)) => {
            // Only the cause names the disruption budget. The message does not.
            let cause = status.details.and_then(|details| details.causes.into_iter().next());
            Err(cause.map_or(status.message, |cause| cause.message))
        }
        Err(error) => Err(error.to_string()),
    }
}
