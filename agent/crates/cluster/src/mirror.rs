//! A copy of the cluster that watches keep current, and that knows when it is not.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use kube::Client;
use kube::runtime::watcher;
use nodekeeper_core::model::fault_summary::FaultSummary;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::faults::reporting::Summaries;
use nodekeeper_core::planner::explain::overview::Runs;
use nodekeeper_core::planner::fleet::Fleet;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::cache::{Changed, Objects};
use crate::client::{Error, is_denial};
use crate::heartbeat::{Answer, Heartbeat};
use crate::kind::Kind;
use crate::watch::{self, Event, Watches};
use crate::{clock, leases};

/// A watch that fails is tried again within half of this. One that then succeeds may have no event
/// to show for it, so only the lack of another failure tells.
const FAILURE_LASTS: Duration = Duration::from_mins(1);
const LEASE_INTERVAL: Duration = Duration::from_secs(5);

/// The watches, and the heartbeat that notices a server which has hung.
pub struct Feed {
    client: Client,
    events: BoxStream<'static, (Kind, Event)>,
    heartbeat: Heartbeat,
    /// Polled, since a watch would bring every renewal and still not tell when one is missed.
    is_leaderless: BoxStream<'static, bool>,
}

pub struct Update(Heard);

enum Heard {
    Event(Kind, Box<Event>),
    Heartbeat,
    Leaderless(bool),
    /// The watches have been started afresh.
    Restart,
}

impl Feed {
    pub fn new(client: &Client) -> Self {
        let is_leaderless =
            stream::unfold((client.clone(), Duration::ZERO), async |(client, pause)| {
                sleep(pause).await;
                Some((leases::is_leaderless(&client).await, (client, LEASE_INTERVAL)))
            });
        Self {
            client: client.clone(),
            events: watch::events(client),
            heartbeat: Heartbeat::new(client),
            is_leaderless: is_leaderless.boxed(),
        }
    }

    pub fn is_silent(&self) -> bool {
        self.heartbeat.is_silent()
    }

    /// Can be cancelled without losing an update.
    pub async fn next(&mut self) -> Update {
        Update(tokio::select! {
            Some((kind, event)) = self.events.next() => Heard::Event(kind, event.into()),
            Some(is_leaderless) = self.is_leaderless.next() => Heard::Leaderless(is_leaderless),
            answer = self.heartbeat.next() => {
                if answer == Answer::AsUsual {
                    return Update(Heard::Heartbeat);
                }
                // The old watches may be deep in their back-off, or wait on dead connections.
                self.events = watch::events(&self.client);
                Heard::Restart
            }
        })
    }
}

/// Why a [`Mirror`] may be out of date.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    #[error("{0}")]
    Failing(String),
    #[error("the API server does not answer")]
    Silent,
    #[error("the cluster is being listed")]
    Listing,
    #[error("the ledger is damaged: {0}")]
    DamagedLedger(String),
}

#[derive(Default)]
pub struct Mirror {
    objects: Objects,
    /// By node. A [`Fleet`] leaves them out.
    pub faults: Summaries,
    pub is_leaderless: bool,
    watches: Watches,
    /// Unlike [`Watches::are_complete`], this stays set while a kind that the cluster lacks is tried again.
    is_listed: bool,
    /// The latest failure of each watch that has not recovered.
    failures: BTreeMap<Kind, (String, Instant)>,
}

impl Mirror {
    pub fn runs(&self) -> Runs {
        self.objects.runs()
    }

    /// Its `now` is when the copy was last known to be current.
    pub fn fleet(&self) -> &Fleet {
        &self.objects.fleet
    }

    /// `is_silent` is what [`Feed::is_silent`] says.
    pub fn outage(&self, is_silent: bool) -> Option<Outage> {
        if let Some((cause, _)) =
            self.failures.values().find(|(_, at)| at.elapsed() < FAILURE_LASTS)
        {
            Some(Outage::Failing(cause.clone()))
        } else if is_silent {
            Some(Outage::Silent)
        } else if !self.is_listed {
            Some(Outage::Listing)
        } else {
            self.objects.ledger_error.clone().map(Outage::DamagedLedger)
        }
    }

    /// Returns whether a view may have changed. An agent's heartbeat alone changes none.
    pub fn apply(&mut self, Update(heard): Update) -> bool {
        let has_changed = match heard {
            Heard::Event(kind, event) => self.apply_event(kind, *event),
            Heard::Heartbeat => false,
            Heard::Leaderless(now) => std::mem::replace(&mut self.is_leaderless, now) != now,
            Heard::Restart => {
                self.watches = Watches::default();
                self.is_listed = false;
                self.failures.clear();
                true
            }
        };
        // The fleet's time stands still in an outage, or every agent would soon look silent.
        if self.outage(false).is_none() {
            let fleet = &mut self.objects.fleet;
            fleet.now = clock::now();
            // As for a command, an agent's silence counts whenever we began to watch.
            fleet.awake_since = Moment::default();
            fleet.adopt_recorded_settings();
        }
        has_changed
    }

    fn apply_event(&mut self, kind: Kind, event: Event) -> bool {
        use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};

        match &event {
            Err(error) => match describe(kind, error) {
                Some(cause) => drop(self.failures.insert(kind, (cause, Instant::now()))),
                None => drop(self.failures.remove(&kind)),
            },
            Ok(Init) => self.is_listed &= kind.is_optional(),
            Ok(_) => drop(self.failures.remove(&kind)),
        }
        let is_news = match &event {
            Ok(Apply(state) | InitApply(state)) if kind == Kind::NodeState => {
                let (name, (WithFaults { faults }, _)) = (state.key(), state.readable_status());
                let is_news = self.is_silent(&name) || self.faults.get(&name) != faults.as_ref();
                self.faults.remove(&name);
                self.faults.extend(faults.map(|faults| (name, faults)));
                is_news
            }
            _ => false,
        };
        let may_remove = kind == Kind::NodeState && matches!(event, Ok(Delete(_) | InitDone));
        let changed = self.watches.apply(&mut self.objects, kind, event);
        self.is_listed |= self.watches.are_complete();
        if may_remove {
            self.faults.retain(|name, _| self.objects.fleet.states.contains_key(name));
        }
        is_news || changed != Changed::Nothing
    }

    fn is_silent(&self, node: &str) -> bool {
        self.fleet().states.get(node).is_some_and(|state| {
            let mut status = state.status.iter();
            status.any(|status| self.fleet().has_missed_heartbeats(state, status))
        })
    }
}

/// The part of a NodeState's status that [`Objects`] drops.
#[derive(Default, Deserialize)]
struct WithFaults {
    faults: Option<FaultSummary>,
}

/// `None` for the refusal of a kind that we can do without.
fn describe(kind: Kind, error: &watcher::Error) -> Option<String> {
    use kube::Error::Api;
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};

    let (InitialListFailed(Api(status)) | WatchStartFailed(Api(status)) | WatchError(status)) =
        error
    else {
        let cause = anyhow::Chain::new(error).last().map(ToString::to_string);
        return Some(Error::Transport(cause.unwrap_or_default()).to_string());
    };
    if kind.is_optional() && is_denial(status) {
        return None;
    }
    Some(format!("cannot watch {}: {}", kind.resource().plural, status.message))
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn only_a_kind_that_is_needed_can_cause_an_outage() {
        let mut mirror = Mirror::default();
        let mut hear = |kind, event| {
            mirror.apply(Update(Heard::Event(kind, Box::new(event))));
            mirror.outage(false)
        };
        let refusal = || {
            let status = Status { code: 403, message: "no".into(), ..Status::default() };
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status.into())))
        };
        for kind in Kind::ALL {
            hear(kind, Ok(watcher::Event::InitDone));
        }
        assert_eq!(hear(Kind::Kured, Ok(watcher::Event::Init)), None);
        assert_eq!(hear(Kind::Kured, refusal()), None);
        assert_eq!(hear(Kind::Node, Ok(watcher::Event::Init)), Some(Outage::Listing));
        let failing = Outage::Failing("cannot watch nodes: no".into());
        assert_eq!(hear(Kind::Node, refusal()), Some(failing));
        assert_eq!(hear(Kind::Node, Ok(watcher::Event::InitDone)), None);
    }
}
