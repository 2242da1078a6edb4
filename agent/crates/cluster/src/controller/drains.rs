//! The tasks that look at pods: a drain for each slot that needs one, and a count on each node that
//! is next to be drained. No other pod is ever listed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::Client;
use nodekeeper_core::planner::DrainOrder;
use nodekeeper_core::planner::fleet::{Drained, Fleet, PodCount};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use crate::cache::Changed;
use crate::drain;

const RECOUNT_AFTER: Duration = Duration::from_mins(1);
/// In each survey.
const MOST_COUNTS: usize = 256;

pub enum News {
    /// `round` tells this drain from an earlier one under the same grant.
    Drain {
        grant: u64,
        round: u64,
        drained: Drained,
    },
    Count {
        node: String,
        pods: PodCount,
    },
}

pub struct Drains {
    client: Client,
    own_pod: String,
    tasks: JoinSet<()>,
    running: BTreeMap<u64, (DrainOrder, u64, AbortHandle)>,
    rounds: u64,
    /// By node: when its pods were last asked for.
    counted: BTreeMap<String, Instant>,
    sender: UnboundedSender<News>,
    news: UnboundedReceiver<News>,
}

impl Drains {
    pub fn new(client: Client, own_pod: String) -> Self {
        let (sender, news) = unbounded_channel();
        let (tasks, running, counted) = Default::default();
        Self { client, own_pod, tasks, running, rounds: 0, counted, sender, news }
    }

    /// It can be cancelled without losing anything.
    pub async fn next_news(&mut self) -> News {
        while self.tasks.try_join_next().is_some() {}
        match self.news.recv().await {
            Some(news) => news,
            None => std::future::pending().await,
        }
    }

    pub fn hear(&self, news: News, fleet: &mut Fleet) -> Changed {
        match news {
            News::Drain { grant, round, drained } => {
                let running = self.running.get(&grant).filter(|(_, current, _)| *current == round);
                let is_new = |_: &_| fleet.drains.insert(grant, drained.clone()) != Some(drained);
                running
                    .filter(is_new)
                    .map_or(Changed::Nothing, |(order, ..)| Changed::Node(order.node.clone()))
            }
            News::Count { node, pods } => {
                let is_new =
                    fleet.pods.get_or_insert_default().insert(node.clone(), pods) != Some(pods);
                if is_new { Changed::Node(node) } else { Changed::Nothing }
            }
        }
    }

    /// A drain that is no longer ordered ends here, before anything else is written.
    pub fn direct(&mut self, orders: BTreeMap<u64, DrainOrder>, fleet: &mut Fleet) {
        for (grant, (_, _, task)) in
            self.running.extract_if(.., |grant, (order, ..)| orders.get(grant) != Some(order))
        {
            task.abort();
            fleet.drains.remove(&grant);
        }
        for (grant, order) in orders {
            self.running.entry(grant).or_insert_with(|| {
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

    pub fn count_pods(&mut self, mut due: Vec<DrainOrder>, fleet: &mut Fleet) {
        let wanted: BTreeSet<_> = due.iter().map(|it| &it.node).collect();
        fleet.pods.get_or_insert_default().retain(|node, _| wanted.contains(node));
        self.counted.retain(|node, at| wanted.contains(node) && at.elapsed() < RECOUNT_AFTER);
        due.retain(|it| !self.counted.contains_key(&it.node));
        due.truncate(MOST_COUNTS);
        self.counted.extend(due.iter().map(|it| (it.node.clone(), Instant::now())));
        if due.is_empty() {
            return;
        }
        let (client, sender) = (self.client.clone(), self.sender.clone());
        self.tasks.spawn(drain::count_each(client, due, move |node, pods| {
            drop(sender.send(News::Count { node, pods }));
        }));
    }
}
