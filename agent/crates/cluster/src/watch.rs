//! Watches every kind of object, and applies the events to the cached [`Objects`].

use std::collections::{BTreeMap, BTreeSet};

use futures_util::stream::{self, BoxStream, StreamExt};
use kube::Client;
use kube::runtime::watcher;
use nodekeeper_core::model::time::Moment;

use crate::cache::{Changed, Objects};
use crate::kind::Kind;
use crate::object::Object;
use crate::{client, clock};

pub type Event = watcher::Result<watcher::Event<Object>>;

/// The events of every kind, as one stream. Nothing is buffered: the server is read only as fast as
/// the stream is.
pub fn events(client: &Client) -> BoxStream<'static, (Kind, Event)> {
    let of_kind = |kind: Kind| {
        let config = watcher::Config::default().fields(kind.fields()).page_size(client::PAGE_SIZE);
        client::watch(kind.api(client), config).map(move |event| (kind, event)).boxed()
    };
    stream::select_all(Kind::ALL.map(of_kind)).boxed()
}

/// How far the watch of each kind has come with its list.
#[derive(Default)]
pub struct Watches {
    /// For each kind that is being listed: the names seen so far.
    listing: BTreeMap<Kind, BTreeSet<String>>,
    /// The kinds whose list is complete.
    listed: BTreeSet<Kind>,
    /// The optional kinds that we could not read at the last attempt.
    unreadable: BTreeSet<Kind>,
    /// The optional kinds that the log has already said we cannot read.
    denied: BTreeSet<Kind>,
}

impl Watches {
    /// Nothing may be planned until this holds: a Node that has not been listed yet looks deleted.
    pub fn are_complete(&self) -> bool {
        self.listed.len() == Kind::ALL.len()
    }

    /// False for an optional kind that the cluster lacks, or that we may not read.
    pub fn can_read(&self, kind: Kind) -> bool {
        !self.unreadable.contains(&kind)
    }

    pub fn apply(&mut self, objects: &mut Objects, kind: Kind, event: Event) -> Changed {
        let known = |objects: &Objects, object: &Object| {
            objects.version(kind, &object.key()).cloned().unwrap_or_default()
        };
        match event {
            Ok(watcher::Event::Apply(object)) => {
                let known = known(objects, &object);
                // Each of our own writes arrives twice: as its response, and from the watch.
                let is_known = known.resource_version == object.metadata.resource_version;
                if is_known || client::is_older(&object.metadata, &known) {
                    return Changed::Nothing;
                }
                objects.insert(kind, object)
            }
            Ok(watcher::Event::Delete(object)) => {
                if client::is_older(&object.metadata, &known(objects, &object)) {
                    return Changed::Nothing;
                }
                objects.remove(kind, &object.key())
            }
            Ok(watcher::Event::Init) => {
                self.listed.remove(&kind);
                self.listing.insert(kind, BTreeSet::new());
                Changed::Nothing
            }
            Ok(watcher::Event::InitApply(object)) => {
                self.listing.entry(kind).or_default().insert(object.key());
                objects.insert(kind, object);
                Changed::Everything
            }
            Ok(watcher::Event::InitDone) => {
                self.unreadable.remove(&kind);
                let seen = self.listing.remove(&kind).unwrap_or_default();
                let gone: Vec<_> =
                    objects.names(kind).filter(|name| !seen.contains(*name)).cloned().collect();
                for name in gone {
                    objects.remove(kind, &name);
                }
                if self.listed.insert(kind) && objects.fleet.awake_since == Moment::default() {
                    objects.fleet.awake_since = clock::now();
                }
                Changed::Everything
            }
            Err(error) if kind.is_optional() && denial(&error).is_some() => {
                self.listed.insert(kind);
                self.unreadable.insert(kind);
                // A kind that the cluster does not have hides nothing from us.
                let is_forbidden = denial(&error).is_some_and(|status| status.code == 403);
                if is_forbidden && self.denied.insert(kind) {
                    let plural = kind.resource().plural;
                    tracing::warn!("going on without {plural}, which cannot be listed: {error}");
                }
                Changed::Nothing
            }
            Err(error) => {
                tracing::warn!("cannot watch {kind:?} objects: {error}");
                // Heartbeats may be missed meanwhile, so no agent's silence counts from before now.
                objects.fleet.awake_since = clock::now();
                Changed::Nothing
            }
        }
    }
}

fn denial(error: &watcher::Error) -> Option<&kube::core::Status> {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
            if client::is_denial(status) =>
        {
            Some(status)
        }
        _ => None,
    }
}
