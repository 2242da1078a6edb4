//! Keeps a copy of the cluster up to date.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::stream::{self, BoxStream, StreamExt};
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use nodekeeper_core::model::time::Moment;

use crate::cache::{Changed, Kind, Objects};
use crate::object::Object;
use crate::{client, clock};

pub type Event = watcher::Result<watcher::Event<Object>>;

/// Of every kind. It reads from the server only as fast as it is itself read.
pub fn events(client: &Client) -> BoxStream<'static, (Kind, Event)> {
    let of_kind = |kind: Kind| {
        let config = watcher::Config::default().fields(kind.fields()).page_size(client::PAGE_SIZE);
        client::watch(kind.api(client), config).map(move |event| (kind, event)).boxed()
    };
    stream::select_all(Kind::ALL.map(of_kind)).boxed()
}

#[derive(Default)]
pub struct Watches {
    /// For each kind that is being listed: the names seen so far.
    listing: BTreeMap<Kind, BTreeSet<String>>,
    listed: BTreeSet<Kind>,
    has_warned: bool,
}

impl Watches {
    /// With part of a list, a Node that is merely not here yet would look deleted.
    pub fn are_complete(&self) -> bool {
        self.listed.len() == Kind::ALL.len()
    }

    pub fn apply(&mut self, objects: &mut Objects, kind: Kind, event: Event) -> Changed {
        let known = |objects: &Objects, it: &Object| {
            objects.version(kind, &it.name_any()).cloned().unwrap_or_default()
        };
        match event {
            Ok(watcher::Event::Apply(object)) => {
                let known = known(objects, &object);
                // Each write of ours comes twice: as its answer, and from the watch.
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
                objects.remove(kind, &object.name_any())
            }
            Ok(watcher::Event::Init) => {
                self.listed.remove(&kind);
                self.listing.insert(kind, BTreeSet::new());
                Changed::Nothing
            }
            Ok(watcher::Event::InitApply(object)) => {
                self.listing.entry(kind).or_default().insert(object.name_any());
                objects.insert(kind, object);
                Changed::Rules
            }
            Ok(watcher::Event::InitDone) => {
                let seen = self.listing.remove(&kind).unwrap_or_default();
                let gone: Vec<_> =
                    objects.names(kind).filter(|name| !seen.contains(*name)).cloned().collect();
                for name in gone {
                    objects.remove(kind, &name);
                }
                if self.listed.insert(kind) && objects.fleet.awake_since == Moment::default() {
                    objects.fleet.awake_since = clock::now();
                }
                Changed::Rules
            }
            Err(error) if kind.is_optional() && is_denied(&error) => {
                self.listed.insert(kind);
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!("kured's lock cannot be seen: {error}");
                }
                Changed::Nothing
            }
            Err(error) => {
                tracing::warn!("cannot watch {kind:?} objects: {error}");
                objects.fleet.awake_since = clock::now();
                Changed::Nothing
            }
        }
    }
}

fn is_denied(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) if client::Error::is_denied(status))
}
