//! Empties a cordoned node through the Eviction API, and keeps watch in case a pod lands later.

pub mod foresee;
pub mod pods;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, PostParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::planner::DrainOrder;
use nodekeeper_core::planner::fleet::{Drained, PodCount};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::client::{self, Error, call};

/// As kubectl does.
const RETRY_EVICTION_AFTER: Duration = Duration::from_secs(5);
const EVICTIONS_AT_ONCE: usize = 8;
const COUNTS_AT_ONCE: usize = 4;

/// Runs until it is dropped, and calls `report` whenever it has looked.
pub async fn run(
    client: Client,
    order: DrainOrder,
    own_pod: Option<String>,
    report: impl Fn(Drained),
) {
    let on_node = watcher::Config::default().fields(&format!("spec.nodeName={}", order.node));
    let (store, writer) = reflector::store();
    let mut events = client::watch(Api::<Pod>::all(client.clone()), on_node)
        .modify(pods::keep_essentials)
        .reflect(writer)
        .boxed();
    // By UID: when each pod was last asked to go, and why it could not.
    let mut asked = BTreeMap::<String, (Instant, Option<String>)>::new();
    let mut is_listed = false;
    loop {
        let retry_at = asked.values().map(|(at, _)| *at + RETRY_EVICTION_AFTER).min();
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(watcher::Event::Init) => is_listed = false,
                Ok(watcher::Event::InitDone) => is_listed = true,
                Ok(_) => {}
                Err(error) if !is_listed => report(Drained::Obstructed(format!("its pods cannot be listed: {error}"))),
                Err(_) => continue,
            },
            () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if is_listed && retry_at.is_some() => {}
            else => return,
        }
        if !is_listed {
            continue;
        }
        let pods = store.state();
        let (drained, to_evict) =
            pods::assess(pods.iter().map(|pod| &**pod), &order.settings, own_pod.as_deref());
        asked.retain(|uid, _| to_evict.iter().any(|pod| pod.metadata.uid.as_ref() == Some(uid)));
        let standing = |asked: &BTreeMap<_, (_, Option<String>)>| {
            asked
                .values()
                .find_map(|(_, refusal)| refusal.clone())
                .map_or_else(|| drained.clone(), Drained::Obstructed)
        };
        // Said before any eviction, which may be slow: the node is not empty.
        report(standing(&asked));

        let is_due = |pod: &&Pod| {
            asked.get(&uid(pod)).is_none_or(|(at, _)| at.elapsed() >= RETRY_EVICTION_AFTER)
        };
        let evictions: Vec<_> =
            to_evict.into_iter().filter(is_due).map(|pod| evict(&client, pod)).collect();
        let answers: Vec<_> =
            stream::iter(evictions).buffer_unordered(EVICTIONS_AT_ONCE).collect().await;
        asked.extend(answers.into_iter().map(|(uid, refusal)| (uid, (Instant::now(), refusal))));
        report(standing(&asked));
    }
}

/// Reports what a drain of each node would meet. Pods that cannot be listed count as none.
pub async fn count_each(
    client: Client,
    orders: Vec<DrainOrder>,
    report: impl Fn(String, PodCount),
) {
    let api = Api::<Pod>::all(client);
    let count = |order: DrainOrder| async {
        // The server's cache has an index by node, and an old answer does no harm here.
        let on_node =
            ListParams::default().fields(&format!("spec.nodeName={}", order.node)).match_any();
        let listed = call(api.list(&on_node)).await.map(|it| it.items).unwrap_or_default();
        let DrainOrder { node, settings } = order;
        (node, pods::count(&listed, &settings))
    };
    let mut counts = stream::iter(orders).map(count).buffer_unordered(COUNTS_AT_ONCE);
    while let Some((node, pods)) = counts.next().await {
        report(node, pods);
    }
}

fn uid(pod: &Pod) -> String {
    pod.uid().unwrap_or_default()
}

/// Returns the pod's UID, and why it could not be evicted.
async fn evict(client: &Client, pod: &Pod) -> (String, Option<String>) {
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        // The name may have passed to a new pod on another node.
        "deleteOptions": {"preconditions": {"uid": uid(pod)}},
    });
    let (api, params) = (Api::<Pod>::namespaced(client.clone(), &namespace), PostParams::default());
    let cause = match call(
        api.create_subresource::<_, serde_json::Value>("eviction", &name, &params, &eviction),
    )
    .await
    {
        Ok(_) => None,
        Err(error) if error.is_not_found() || error.is_conflict() => None,
        // The cause is what names the disruption budget.
        Err(Error::Refused(status)) => Some(
            status
                .details
                .and_then(|it| it.causes.into_iter().next())
                .map_or(status.message, |it| it.message),
        ),
        Err(error) => Some(error.to_string()),
    };
    (uid(pod), cause.map(|cause| format!("pod {} cannot be evicted: {cause}", pods::title(pod))))
}
