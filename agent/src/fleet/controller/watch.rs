//! Keeps the controller's copy of the cluster up to date.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

use crate::cluster::{Moment, client};
use crate::fleet::read::{Kind, Objects};
use crate::text;

pub type Event = watcher::Result<watcher::Event<DynamicObject>>;

pub async fn follow(api: Api<DynamicObject>, tell: impl Fn(Event)) {
    let mut events = watcher(api, watcher::Config::default()).default_backoff().boxed();
    while let Some(event) = events.next().await {
        tell(event);
    }
}

#[derive(Default)]
pub struct Watches {
    /// For each kind that is being listed: the names seen so far.
    listing: BTreeMap<Kind, BTreeSet<String>>,
    listed: BTreeSet<Kind>,
}

impl Watches {
    /// With part of a list, a Node that is merely not here yet would look deleted.
    pub fn are_complete(&self) -> bool {
        self.listed.len() == Kind::ALL.len()
    }

    /// Returns whether anything that planning depends on has changed.
    pub fn apply(&mut self, objects: &mut Objects, kind: Kind, event: Event) -> bool {
        let is_stale = |objects: &Objects, it: &DynamicObject| {
            objects
                .version(kind, &it.name_any())
                .is_some_and(|known| client::is_older(&it.metadata, known))
        };
        match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object))
                if is_stale(objects, &object) =>
            {
                false
            }
            Ok(watcher::Event::Apply(object)) => objects.insert(kind, object),
            Ok(watcher::Event::Delete(object)) => {
                objects.remove(kind, &object.name_any());
                true
            }
            Ok(watcher::Event::Init) => {
                self.listed.remove(&kind);
                self.listing.insert(kind, BTreeSet::new());
                false
            }
            Ok(watcher::Event::InitApply(object)) => {
                self.listing.entry(kind).or_default().insert(object.name_any());
                objects.insert(kind, object)
            }
            Ok(watcher::Event::InitDone) => {
                let seen = self.listing.remove(&kind).unwrap_or_default();
                let gone: Vec<_> =
                    objects.names(kind).filter(|name| !seen.contains(*name)).cloned().collect();
                for name in gone {
                    objects.remove(kind, &name);
                }
                if self.listed.insert(kind) && objects.fleet.awake_since == Moment::default() {
                    objects.fleet.awake_since = Moment::now();
                }
                true
            }
            Err(error) => {
                tracing::warn!(
                    "cannot watch {kind:?} objects: {}",
                    text::printable(&error.to_string())
                );
                objects.fleet.awake_since = Moment::now();
                false
            }
        }
    }
}
