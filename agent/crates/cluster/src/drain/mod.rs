//! Empties a cordoned node, and keeps watching it in case a pod lands there later.
//!
//! `nodekeeper_core::planner::drain` decides which pods go.

pub mod dry_run;
mod evictions;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use nodekeeper_core::model::pod::Pod;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::DrainOrder;
use nodekeeper_core::planner::drain::report::{DrainReport, Drained};
use nodekeeper_core::planner::drain::{self, DrainStep};
use nodekeeper_core::planner::fleet::PodCount;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use self::evictions::Evictions;
use crate::client::{self, Error, call};
use crate::{clock, pod_object};

const MAX_CONCURRENT_COUNTS: usize = 4;
/// How often a terminating pod is looked at, since it becomes overdue with no event.
const OVERDUE_INTERVAL: Duration = Duration::from_secs(1);

/// Drains a node until this future is dropped. Calls `report` with the drain's state after each
/// change to the node's pods or to `order`, and after each round of evictions.
pub(crate) async fn run(
    client: Client,
    mut order: watch::Receiver<DrainOrder>,
    own_pod: String,
    report: impl Fn(DrainReport),
) {
    let on_node = watcher::Config::default().fields(&pod_object::on_node(&order.borrow().node));
    let mut events = client::watch(Api::<core::Pod>::all(client.clone()), on_node);
    let mut pods = WatchedPods::default();
    let mut evictions = Evictions::default();
    let mut now = Moment::default();
    loop {
        let overdue_at = pods.has_terminating().then(|| Instant::now() + OVERDUE_INTERVAL);
        let wake_at = evictions.next_retry().into_iter().chain(overdue_at).min();
        let wake_at = wake_at.filter(|_| pods.is_complete);
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(event) => pods.apply(event),
                Err(_) if pods.is_complete => continue,
                Err(error) => report(Drained::Blocked(format!("its pods cannot be listed: {error}")).into()),
            },
            Ok(()) = order.changed() => {}
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            else => return,
        }
        if !pods.is_complete {
            continue;
        }
        // The time never goes back, or a pod that was given up on would be waited for again.
        now = now.max(clock::reached());
        let DrainStep { report: of_pods, evict } =
            drain::next_step(pods.by_name.values(), &order.borrow(), Some(&own_pod), now);
        let state = |evictions: &Evictions| match evictions.first_error() {
            Some(error) => {
                DrainReport { drained: Drained::Blocked(error), until: None, ..of_pods.clone() }
            }
            None => of_pods.clone(),
        };
        evictions.retain(&evict);
        // Report before evicting, which may be slow, so that the node does not pass for empty.
        report(state(&evictions));
        evictions.evict_due(&client, &evict).await;
        report(state(&evictions));
    }
}

/// The pods of one node, as its watch has reported them.
#[derive(Default)]
struct WatchedPods {
    /// By `namespace/name`.
    by_name: BTreeMap<String, Pod>,
    /// False during a list, when the node would look emptier than it is.
    is_complete: bool,
}

impl WatchedPods {
    fn has_terminating(&self) -> bool {
        self.by_name.values().any(|pod| pod.grace_ends.is_some())
    }

    fn apply(&mut self, event: Event<core::Pod>) {
        match event {
            Event::Init => *self = Self::default(),
            Event::InitDone => self.is_complete = true,
            Event::InitApply(object) | Event::Apply(object) => {
                let pod = pod_object::read(object);
                self.by_name.insert(pod.to_string(), pod);
            }
            Event::Delete(object) => {
                self.by_name.remove(&pod_object::read(object).to_string());
            }
        }
    }
}

/// Lists a node's pods once, and says how far its drain has come. Evicts nothing.
pub async fn state(client: &Client, order: &DrainOrder) -> Result<DrainReport, Error> {
    let on_node = pod_object::on_node(&order.node);
    let read = |object| Some(pod_object::read(object));
    let pods = client::list(&Api::all(client.clone()), &on_node, read).await?;
    Ok(drain::next_step(&pods, order, None, clock::reached()).report)
}

/// Reports what a drain of each node would meet. Pods that cannot be listed count as none.
pub(crate) async fn count_each(
    client: Client,
    orders: Vec<DrainOrder>,
    report: impl Fn(String, PodCount),
) {
    let api = &Api::<core::Pod>::all(client);
    let count = |DrainOrder { node, settings, .. }| async move {
        // Read from the server's cache, which is indexed by node. A stale count does no harm.
        let on_node = ListParams::default().fields(&pod_object::on_node(&node)).match_any();
        let listed = call(api.list(&on_node)).await.map(|list| list.items).unwrap_or_default();
        let pods: Vec<_> = listed.into_iter().map(pod_object::read).collect();
        (node, drain::count(&pods, &settings, clock::reached()))
    };
    let mut counts = stream::iter(orders).map(count).buffer_unordered(MAX_CONCURRENT_COUNTS);
    while let Some((node, pods)) = counts.next().await {
        report(node, pods);
    }
}
