//! The controller: watch, plan, write. It keeps no state that is not in the cluster.

mod leader;
mod metrics;
mod watch;
mod write;

use std::collections::BTreeMap;
use std::time::Duration;

use kube::{Client, Config};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::model::{Drained, Tainting};
use super::planner::{self, DrainOrder, Standings, Write};
use super::read::{Kind, Objects};
use super::{drain, summary};
use crate::cluster::Moment;
use crate::cluster::client::{self, Backoff};
use crate::cluster::rollout::{Phase, Status};
use crate::{text, web};
use metrics::{Dashboard, Figures};
use watch::Watches;
pub use write::{make_all, swap_ledger};

/// How often timers are looked at when nothing else happens.
const TICK: Duration = Duration::from_secs(1);
/// How long a change in a Rollout's counts waits for others, so that they go out as one write.
const SETTLE_STATUS: Duration = Duration::from_secs(3);
const WATCH_ONLY: &str = "the controller only watches, so no Rollout is run";

pub struct Settings {
    /// For the Lease.
    pub namespace: Option<String>,
    pub lease: Duration,
    pub claim_within: Duration,
    pub tainting: Tainting,
    /// Only keeps the conditions of silent nodes true, and forgets nodes that are gone.
    pub watch_only: bool,
    pub listen: Option<std::net::SocketAddr>,
}

/// Leads whenever it holds the Lease, until `stop` completes.
///
/// The Lease only saves work. The budget holds with two leaders, because of how the planner writes.
pub async fn run(config: Config, settings: &Settings, stop: impl Future) -> anyhow::Result<()> {
    let host = sysinfo::System::host_name().unwrap_or_default();
    // In a pod the host name is the pod's, unless it shares the node's network.
    let pod = std::env::var("POD_NAME").unwrap_or(host);
    let own_pod = format!("{}/{pod}", config.default_namespace);
    let client = client::connect(config.clone())?;
    let dashboard = Dashboard::default();
    if let Some(address) = settings.listen {
        tokio::spawn(web::serve(web::bind(address)?, dashboard.clone()));
    }
    let lead =
        || Controller::new(client.clone(), own_pod.clone(), settings, dashboard.clone()).run();
    leader::run(config, &pod, settings, lead, stop).await
}

#[expect(clippy::large_enum_variant, reason = "nearly all news is of the large kind")]
enum News {
    Watched(Kind, watch::Event),
    /// `round` tells this drain from an earlier one under the same grant.
    Drain {
        grant: u64,
        round: u64,
        drained: Drained,
    },
}

struct Controller {
    client: Client,
    own_pod: String,
    watch_only: bool,
    objects: Objects,
    watches: Watches,
    /// Dropping this ends every watch and drain.
    tasks: JoinSet<()>,
    drains: BTreeMap<u64, (DrainOrder, u64, AbortHandle)>,
    rounds: u64,
    sender: UnboundedSender<News>,
    news: UnboundedReceiver<News>,
    /// By Rollout: since when its stored status has been out of date.
    outdated: BTreeMap<String, Instant>,
    dashboard: Dashboard,
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.dashboard.0.send_replace(None);
    }
}

impl Controller {
    fn new(client: Client, own_pod: String, settings: &Settings, dashboard: Dashboard) -> Self {
        let (sender, news) = unbounded_channel();
        let mut tasks = JoinSet::new();
        for kind in Kind::ALL {
            let sender = sender.clone();
            tasks.spawn(watch::follow(kind.api(&client), move |it| {
                drop(sender.send(News::Watched(kind, it)));
            }));
        }
        let mut objects = Objects::default();
        objects.fleet.claim_within = settings.claim_within;
        objects.fleet.tainting = settings.tainting.clone();
        let (watches, drains, outdated) = Default::default();
        Self {
            client,
            own_pod,
            watch_only: settings.watch_only,
            objects,
            watches,
            tasks,
            drains,
            rounds: 0,
            sender,
            news,
            outdated,
            dashboard,
        }
    }

    async fn run(mut self) {
        let mut backoff = Backoff::default();
        let (mut plan_at, mut not_before) = (Instant::now(), Instant::now());
        loop {
            tokio::select! {
                // All news is taken in before planning, so that a burst costs one plan.
                biased;
                Some(news) = self.news.recv() => {
                    if self.hear(news) {
                        plan_at = not_before;
                    }
                    continue;
                }
                Some(_) = self.tasks.join_next() => continue,
                () = sleep_until(plan_at) => {}
            }
            let outcome = self.reconcile().await;
            (not_before, plan_at) = match outcome {
                Outcome::Wrote => (Instant::now(), Instant::now()),
                Outcome::Settled => (Instant::now(), Instant::now() + TICK),
                Outcome::Failed => [Instant::now() + backoff.next_pause().min(5 * TICK); 2].into(),
            };
            if outcome != Outcome::Failed {
                backoff = Backoff::default();
            }
        }
    }

    /// Returns whether to plan again.
    fn hear(&mut self, news: News) -> bool {
        match news {
            News::Watched(kind, event) => self.watches.apply(&mut self.objects, kind, event),
            News::Drain { grant, round, drained } => {
                self.drains.get(&grant).is_some_and(|(_, current, _)| *current == round)
                    && self.objects.fleet.drains.insert(grant, drained.clone()) != Some(drained)
            }
        }
    }

    async fn reconcile(&mut self) -> Outcome {
        if !self.watches.are_complete() {
            return Outcome::Settled;
        }
        if let Some(cause) = &self.objects.ledger_error {
            tracing::error!(
                "the ledger cannot be read, so nothing is done: {}",
                text::printable(cause)
            );
            return Outcome::Failed;
        }
        self.objects.fleet.now = Moment::now();
        let planner::Plan { mut writes, mut drains, standings, .. } =
            planner::plan(&self.objects.fleet);
        if self.watch_only {
            writes.retain(|it| matches!(it, Write::Silent { .. } | Write::Forget { .. }));
            drains.clear();
        }
        self.dashboard.0.send_replace(Some(Figures::of(&self.objects.fleet, &standings)));
        self.direct_drains(drains);
        let statuses = self.due_statuses(&standings, writes.is_empty());

        let (client, objects) = (&self.client, &self.objects);
        let changes = writes.into_iter().map(write::Change::Planned);
        let changes = changes
            .chain(statuses.into_iter().map(|(name, status)| write::Change::Status(name, status)));
        let results = make_all(client, objects, changes).await;
        let mut outcome = Outcome::Settled;
        for result in results {
            match result {
                Ok((kind, written)) => {
                    self.watches.apply(&mut self.objects, kind, written);
                    outcome = outcome.max(Outcome::Wrote);
                }
                Err(error) => {
                    // A conflict means that a watch is about to bring news.
                    if !error.is_conflict() {
                        tracing::warn!("a write failed: {}", text::printable(&error.to_string()));
                    }
                    outcome = Outcome::Failed;
                }
            }
        }
        outcome
    }

    /// A drain that is no longer ordered ends here, before anything else is written.
    fn direct_drains(&mut self, orders: BTreeMap<u64, DrainOrder>) {
        for (grant, (_, _, task)) in
            self.drains.extract_if(.., |grant, (order, ..)| orders.get(grant) != Some(order))
        {
            task.abort();
            self.objects.fleet.drains.remove(&grant);
        }
        for (grant, order) in orders {
            self.drains.entry(grant).or_insert_with(|| {
                self.rounds += 1;
                let (sender, round) = (self.sender.clone(), self.rounds);
                let report =
                    move |drained| drop(sender.send(News::Drain { grant, round, drained }));
                let task = drain::run(
                    self.client.clone(),
                    order.clone(),
                    Some(self.own_pod.clone()),
                    report,
                );
                (order, round, self.tasks.spawn(task))
            });
        }
    }

    /// The Rollout statuses to write now. `is_quiet` says that no other write is about to change them.
    fn due_statuses(&mut self, standings: &Standings, is_quiet: bool) -> Vec<(String, Status)> {
        let Objects { fleet, rollouts, .. } = &self.objects;
        let mut outdated = BTreeMap::new();
        let mut due = Vec::new();
        for (name, rollout) in rollouts {
            let before =
                summary::Before { status: &rollout.status, generation: rollout.generation };
            let status = match (&rollout.policy, standings.get(name)) {
                _ if self.watch_only => {
                    summary::of_stopped("WatchOnly", WATCH_ONLY, &before, fleet.now)
                }
                (Ok(policy), Some(nodes)) => summary::of(fleet, policy, nodes, &before),
                (Err(cause), _) => summary::of_stopped("InvalidSpec", cause, &before, fleet.now),
                (Ok(_), None) => continue,
            };
            if status == rollout.status {
                continue;
            }
            let since = *outdated
                .entry(name.clone())
                .or_insert(self.outdated.get(name).copied().unwrap_or_else(Instant::now));
            let at_rest = |it: &Status| {
                matches!(it.phase, Phase::Complete | Phase::Paused | Phase::Halted)
                    .then_some(it.phase)
            };
            let is_news = at_rest(&status) != at_rest(&rollout.status);
            if (is_news && is_quiet) || since.elapsed() >= SETTLE_STATUS {
                outdated.remove(name);
                due.push((name.clone(), status));
            }
        }
        self.outdated = outdated;
        due
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Settled,
    Wrote,
    Failed,
}
