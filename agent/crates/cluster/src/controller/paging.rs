//! Tells operators what a full plan has found: in the metrics, in the log, and by Events.

use std::time::Duration;

use kube::Client;
use nodekeeper_core::planner::Plan;
use nodekeeper_core::planner::explain::alerts::announcer::{Announcer, Subject};
use nodekeeper_core::planner::explain::alerts::{self, Alert};
use nodekeeper_core::slot::events::NodeEvent;
use nodekeeper_core::text::printable;

use super::stats::{Stats, StatsSender};
use crate::cache::Objects;
use crate::event::{self, About};
use crate::kind::Kind;

const POST_ATTEMPTS: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// Dropping it takes the leader's metrics away.
pub struct Paging {
    client: Client,
    stats: StatsSender,
    announcer: Announcer,
    /// Such a controller enforces no cap and runs no Rollout, so it has no alerts.
    watch_only: bool,
}

impl Drop for Paging {
    fn drop(&mut self) {
        self.stats.send_replace(None);
    }
}

impl Paging {
    pub fn new(client: Client, stats: StatsSender, watch_only: bool) -> Self {
        Self { client, stats, announcer: Announcer::default(), watch_only }
    }

    pub fn publish(&mut self, objects: &Objects, plan: &Plan) {
        let fleet = &objects.fleet;
        let alerts = if self.watch_only { Vec::new() } else { alerts::firing(fleet, plan) };
        self.announce(objects, &alerts);
        let stats = Stats::of(fleet, plan, &alerts, self.stats.borrow().as_ref());
        self.stats.send_replace(Some(stats));
    }

    fn announce(&mut self, objects: &Objects, alerts: &[Alert]) {
        let news = self.announcer.update(alerts, objects.fleet.now);
        for line in news.ended {
            tracing::info!("{}", printable(&line));
        }
        for line in news.raised {
            tracing::warn!("{}", printable(&line));
        }
        for alert in news.events {
            let about = match alert.subject {
                Subject::Node(name) => About::Node(name),
                Subject::Rollout(name) => {
                    let uid =
                        objects.version(Kind::Rollout, &name).and_then(|read| read.uid.clone());
                    About::Rollout { name, uid }
                }
            };
            let message = printable(&alert.message);
            let event = NodeEvent { is_warning: true, reason: alert.kind.into(), message };
            tokio::spawn(post(self.client.clone(), alert.name, about, event));
        }
    }
}

async fn post(client: Client, name: String, about: About, event: NodeEvent) {
    for attempt in 1..=POST_ATTEMPTS {
        match event::post_named(&client, &name, &about, &event).await {
            Ok(_) => return,
            // An earlier leader or an earlier attempt has posted it.
            Err(error) if error.is_conflict() => return,
            Err(error) if error.is_denied() => {
                return tracing::warn!(
                    "cannot post an Event; bind the role nodekeeper-events to the controller in the namespace default: {error}"
                );
            }
            Err(error) if attempt == POST_ATTEMPTS => {
                tracing::warn!("cannot post an Event: {error}");
            }
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}
