//! The state that all tabs share, and the loop that keeps it current.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nodekeeper_cluster::mirror::{Feed, Mirror, Outage};
use nodekeeper_core::planner::explain::overview::Overview;
use nodekeeper_core::planner::explain::overview::commands::Commands;
use nodekeeper_core::planner::fleet::Fleet;
use tokio::time::{Instant, MissedTickBehavior, interval};

/// Changes are gathered for this long, so that a busy fleet is planned only a few times a second.
const GATHER_FOR: Duration = Duration::from_millis(250);
/// Time alone changes a view: an agent becomes silent, and a slot overdue.
const VIEW_LASTS: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Live>>);

pub struct Live {
    pub cluster_name: String,
    pub commands: Commands,
    pub mirror: Mirror,
    pub outage: Option<Outage>,
    /// Rises whenever a page may have changed. It starts at the time, so that it is new to a tab that
    /// was opened under an earlier process.
    pub version: i64,
    /// Worked out when a tab first asks for this version, so that nothing is planned with no tab open.
    view: OnceCell<View>,
}

struct View {
    overview: Overview,
    label_keys: BTreeSet<String>,
}

impl Live {
    pub fn fleet(&self) -> &Fleet {
        self.mirror.fleet()
    }

    pub fn overview(&self) -> &Overview {
        &self.view().overview
    }

    /// The key of every label that some node has.
    pub fn label_keys(&self) -> &BTreeSet<String> {
        &self.view().label_keys
    }

    fn view(&self) -> &View {
        self.view.get_or_init(|| {
            let mut label_keys = BTreeSet::new();
            for key in self.fleet().nodes.values().flat_map(|node| node.labels.keys()) {
                if !label_keys.contains(key) {
                    label_keys.insert(key.clone());
                }
            }
            let mut overview = Overview::of(self.fleet(), &self.mirror.runs(), &self.commands);
            if self.mirror.is_leaderless {
                overview.note_no_controller(&self.commands);
            }
            View { overview, label_keys }
        })
    }
}

impl Shared {
    pub fn new(cluster_name: &str, commands: Commands) -> Self {
        Self(Arc::new(Mutex::new(Live {
            cluster_name: cluster_name.to_owned(),
            commands,
            mirror: Mirror::default(),
            outage: None,
            version: jiff::Timestamp::now().as_millisecond(),
            view: OnceCell::new(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Live> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the first complete list. It reports a failure, where a watch would retry for ever.
    pub async fn fill(&self, feed: &mut Feed) -> Result<(), Outage> {
        let mut ticks = interval(GATHER_FOR);
        loop {
            tokio::select! {
                update = feed.next() => drop(self.lock().mirror.apply(update)),
                _ = ticks.tick() => {}
            }
            match self.lock().mirror.outage(feed.is_silent()) {
                None => return Ok(()),
                Some(Outage::Listing) => {}
                Some(outage) => return Err(outage),
            }
        }
    }

    pub async fn follow(&self, feed: &mut Feed) -> Infallible {
        let mut ticks = interval(GATHER_FOR);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut has_changed, mut renewed) = (false, Instant::now());
        loop {
            tokio::select! {
                update = feed.next() => has_changed |= self.lock().mirror.apply(update),
                _ = ticks.tick() => {
                    let mut live = self.lock();
                    let outage = live.mirror.outage(feed.is_silent());
                    if has_changed || outage != live.outage || renewed.elapsed() >= VIEW_LASTS {
                        live.outage = outage;
                        live.version += 1;
                        live.view.take();
                        (has_changed, renewed) = (false, Instant::now());
                    }
                }
            }
        }
    }
}
