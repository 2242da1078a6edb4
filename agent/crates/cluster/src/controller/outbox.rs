//! Writes that are under way. Planning goes on meanwhile, so a slow write holds up no other node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use kube::Client;
use kube::runtime::watcher::Event;
use nodekeeper_core::backoff::Backoff;
use nodekeeper_core::planner::Write;
use tokio::time::Instant;

use super::write::{Request, Target, target_of};
use crate::cache::{Changed, Kind, Objects};
use crate::client::Error;
use crate::object::Object;
use crate::watch;

const WRITES_AT_ONCE: usize = 16;
const LONGEST_REST: Duration = Duration::from_secs(5);
/// An object that has not failed for this long starts afresh.
const FORGIVEN_AFTER: Duration = Duration::from_mins(1);

pub struct Outbox {
    client: Client,
    answers: FuturesUnordered<BoxFuture<'static, Answer>>,
    under_way: BTreeSet<Target>,
    resting: BTreeMap<Target, Rest>,
}

/// After a failure, an object is left alone until the pause ends or a new version of it is seen.
struct Rest {
    until: Instant,
    version: Option<String>,
    backoff: Backoff,
}

pub struct Answer {
    target: Target,
    /// What the write was made against.
    read: kube::api::ObjectMeta,
    /// `None` for a deletion.
    result: Result<Option<Object>, Error>,
}

impl Answer {
    pub fn subject(&self) -> Changed {
        match &self.target {
            (Kind::Node | Kind::NodeState, name) => Changed::Node(name.clone()),
            (Kind::Ledger, _) => Changed::Ledger,
            (Kind::Rollout | Kind::Budget | Kind::Kured, _) => Changed::Nothing,
        }
    }

    /// The result as its watch will bring it, so that the next plan need not wait for that.
    pub fn into_event(self, objects: &Objects) -> Option<(Kind, watch::Event)> {
        let (kind, name) = &self.target;
        // The watch may have told of a deletion meanwhile, which this must not undo.
        if objects.version(*kind, name).and_then(|it| it.uid.as_ref()) != self.read.uid.as_ref() {
            return None;
        }
        let gone = Event::Delete(Object::new(&kind.resource(), self.read));
        match self.result {
            Ok(Some(object)) => Some((*kind, Ok(Event::Apply(object)))),
            Ok(None) => Some((*kind, Ok(gone))),
            Err(error) => {
                (*kind == Kind::Ledger && error.is_not_found()).then_some((*kind, Ok(gone)))
            }
        }
    }
}

impl Outbox {
    pub fn new(client: Client) -> Self {
        let (answers, under_way, resting) = Default::default();
        Self { client, answers, under_way, resting }
    }

    /// Starts what there is room for, and returns the nodes of the first few that must wait. The
    /// ledger never does.
    pub fn send(&mut self, writes: Vec<Write>, objects: &Objects) -> Vec<String> {
        self.resting.retain(|_, rest| rest.until.elapsed() < FORGIVEN_AFTER);
        let mut left = Vec::new();
        for write in writes {
            let target = target_of(&write);
            let version =
                objects.version(target.0, &target.1).and_then(|it| it.resource_version.as_ref());
            if !self.is_free(&target, version) {
                continue;
            }
            if target.0 == Kind::Ledger || self.under_way.len() < WRITES_AT_ONCE {
                self.start(Request::planned(write, objects));
            } else if left.len() < 8 * WRITES_AT_ONCE {
                left.push(target.1);
            }
        }
        left
    }

    pub fn send_status(&mut self, request: Request) {
        if self.is_free(&request.target, request.read.resource_version.as_ref()) {
            self.start(request);
        }
    }

    fn is_free(&self, target: &Target, version: Option<&String>) -> bool {
        let is_resting =
            |rest: &Rest| rest.version.as_ref() == version && rest.until > Instant::now();
        !self.under_way.contains(target) && !self.resting.get(target).is_some_and(is_resting)
    }

    fn start(&mut self, request: Request) {
        let (client, target, read) =
            (self.client.clone(), request.target.clone(), request.read.clone());
        self.under_way.insert(target.clone());
        self.answers.push(Box::pin(async move {
            Answer { target, read, result: request.send(&client).await }
        }));
    }

    /// It can be cancelled without losing anything.
    pub async fn next_answer(&mut self) -> Answer {
        let Some(answer) = self.answers.next().await else { return std::future::pending().await };
        self.under_way.remove(&answer.target);
        let mut backoff =
            self.resting.remove(&answer.target).map(|it| it.backoff).unwrap_or_default();
        if let Err(error) = &answer.result {
            // A conflict means that a watch is about to bring news.
            if !error.is_conflict() {
                tracing::warn!("a write failed: {error}");
            }
            let until = Instant::now() + backoff.next_pause().min(LONGEST_REST);
            let version = answer.read.resource_version.clone();
            self.resting.insert(answer.target.clone(), Rest { until, version, backoff });
        }
        answer
    }
}
