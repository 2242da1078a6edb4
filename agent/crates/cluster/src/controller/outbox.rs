//! The writes that are in flight. Planning goes on meanwhile, so a slow write holds up no other node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use kube::Client;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use nodekeeper_core::planner::Write;
use tokio::time::Instant;

use super::write::{Request, Target};
use crate::backoff::Backoff;
use crate::cache::{Changed, Objects};
use crate::client::Error;
use crate::kind::Kind;
use crate::object::Object;

const MAX_IN_FLIGHT: usize = 16;
/// How many deferred writes the next plan is told of. A full plan finds the rest.
const MAX_DEFERRED: usize = 8 * MAX_IN_FLIGHT;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// An object whose writes have not failed for this long starts its back-off again.
const BACKOFF_RESET_AFTER: Duration = Duration::from_mins(1);

pub struct Outbox {
    client: Client,
    responses: FuturesUnordered<BoxFuture<'static, Response>>,
    /// An object has at most one write in flight, because a second would be against the old version.
    in_flight: BTreeSet<Target>,
    failed: BTreeMap<Target, FailedWrite>,
}

/// After a failed write, an object is left alone until `retry_at`, or until a new version is seen.
struct FailedWrite {
    retry_at: Instant,
    version: Option<String>,
    backoff: Backoff,
}

pub struct Response {
    target: Target,
    /// The version that the write was made against.
    read: ObjectMeta,
    /// The new version, or `None` after a deletion.
    result: Result<Option<Object>, Error>,
}

impl Response {
    /// What the next plan should look at, now that this write has ended.
    pub fn subject(&self) -> Changed {
        match self.target.kind {
            Kind::Node | Kind::NodeState => Changed::Node(self.target.name.clone()),
            Kind::Ledger => Changed::Ledger,
            Kind::Rollout
            | Kind::Revision
            | Kind::Budget
            | Kind::Kured
            | Kind::ResourceSlice
            | Kind::NodeMaintenance => Changed::Nothing,
        }
    }

    /// The event that the watch will bring for this write, so that the next plan need not wait for it.
    pub fn into_event(self, objects: &Objects) -> Option<(Kind, Event<Object>)> {
        let Target { kind, name } = self.target;
        // The watch may have reported a deletion meanwhile, which this must not undo.
        let cached_uid = objects.version(kind, &name).and_then(|cached| cached.uid.as_ref());
        if cached_uid != self.read.uid.as_ref() {
            return None;
        }
        let deleted = Event::Delete(Object::new(&kind.resource(), self.read));
        match self.result {
            Ok(Some(object)) => Some((kind, Event::Apply(object))),
            Ok(None) => Some((kind, deleted)),
            Err(error) if kind == Kind::Ledger && error.is_not_found() => Some((kind, deleted)),
            Err(_) => None,
        }
    }
}

impl Outbox {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            responses: FuturesUnordered::new(),
            in_flight: BTreeSet::new(),
            failed: BTreeMap::new(),
        }
    }

    /// Starts as many of `writes` as there is room for, and returns the nodes of the first few that
    /// are deferred. There is always room for the ledger.
    pub fn send(&mut self, writes: Vec<Write>, objects: &Objects) -> Vec<String> {
        self.failed.retain(|_, failed| failed.retry_at.elapsed() < BACKOFF_RESET_AFTER);
        let mut deferred = Vec::new();
        for write in writes {
            let target = Target::of(&write, objects);
            let cached = objects.version(target.kind, &target.name);
            if !self.may_write(&target, cached.and_then(|cached| cached.resource_version.as_ref()))
            {
                continue;
            }
            if target.kind == Kind::Ledger || self.in_flight.len() < MAX_IN_FLIGHT {
                self.start(Request::planned(write, objects));
            } else if deferred.len() < MAX_DEFERRED {
                deferred.push(target.name);
            }
        }
        deferred
    }

    pub fn send_status(&mut self, request: Request) {
        if self.may_write(&request.target, request.read.resource_version.as_ref()) {
            self.start(request);
        }
    }

    /// Whether the latest write to some object of this kind has failed.
    pub fn is_failing(&self, kind: Kind) -> bool {
        self.failed.keys().any(|target| target.kind == kind)
    }

    fn may_write(&self, target: &Target, version: Option<&String>) -> bool {
        let is_backing_off = self.failed.get(target).is_some_and(|failed| {
            failed.version.as_ref() == version && failed.retry_at > Instant::now()
        });
        !self.in_flight.contains(target) && !is_backing_off
    }

    fn start(&mut self, request: Request) {
        let client = self.client.clone();
        let target = request.target.clone();
        let read = request.read.clone();
        self.in_flight.insert(target.clone());
        self.responses.push(Box::pin(async move {
            Response { target, read, result: request.send(&client).await }
        }));
    }

    /// Can be cancelled without losing a response.
    pub async fn next_response(&mut self) -> Response {
        let Some(response) = self.responses.next().await else {
            return std::future::pending().await;
        };
        self.in_flight.remove(&response.target);
        let earlier_failure = self.failed.remove(&response.target);
        let is_failure = match &response.result {
            // A conflict is routine: the watch is about to bring the newer version.
            Err(error) if error.is_conflict() => true,
            Err(error) => {
                tracing::warn!("a write failed: {error}");
                true
            }
            // The server drops the fields that its definitions lack, and the plan would repeat them.
            Ok(Some(written))
                if matches!(response.target.kind, Kind::NodeState | Kind::Ledger)
                    && written.metadata.resource_version == response.read.resource_version =>
            {
                let name = &response.target.name;
                tracing::warn!(
                    "a write to {name} changed nothing; run `agent crds | kubectl apply -f -`"
                );
                true
            }
            Ok(_) => false,
        };
        if is_failure {
            let mut backoff = earlier_failure.map(|failed| failed.backoff).unwrap_or_default();
            let retry_at = Instant::now() + backoff.next_pause().min(MAX_RETRY_DELAY);
            let version = response.read.resource_version.clone();
            self.failed.insert(response.target.clone(), FailedWrite { retry_at, version, backoff });
        }
        response
    }
}
