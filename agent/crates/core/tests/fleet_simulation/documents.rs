//! Judges the promise that a new slot runs the document that was current at its grant, or a later one.

use std::collections::BTreeMap;

use nodekeeper_core::model::rollout::Rollout;

use crate::api::Version;
use crate::cache::Kind;
use crate::event::{Event, HostName};
use crate::violation::Violation;
use crate::world::World;

#[derive(Default)]
pub struct Documents {
    /// Each document that a Rollout has had, with the last version of the object that had it.
    last_current: BTreeMap<String, Version>,
    /// For each grant, the oldest version of each Rollout that a controller could still deliver.
    known_at_grant: BTreeMap<(HostName, u64), BTreeMap<String, Version>>,
}

impl Documents {
    pub fn note_rollouts(&mut self, world: &World) {
        let table = &world.api.rollouts;
        for work in table.objects().filter_map(|stored| stored.validated.as_ref().ok()?.work()) {
            self.last_current.insert(work.document.to_string(), table.revision());
        }
    }

    pub fn judge(&mut self, event: &Event, world: &World) -> Result<(), Violation> {
        match event {
            Event::Granted { host, grant } => {
                self.known_at_grant.insert((world.host(host).name(), *grant), oldest_known(world));
            }
            Event::Changing { host, grant: Some(grant), document, task }
                if !task.is_requested_reboot() && self.is_outdated(host, *grant, document) =>
            {
                return Err(Violation::OutdatedDocument(host));
            }
            Event::Restored => self.known_at_grant.clear(),
            _ => {}
        }
        Ok(())
    }

    fn is_outdated(&self, host: HostName, grant: u64, document: &Rollout) -> bool {
        let known = self.known_at_grant.get(&(host, grant));
        let at_grant = known.and_then(|versions| versions.get(&*document.name));
        let last_current = self.last_current.get(&serde_json::to_string(document).unwrap());
        at_grant.zip(last_current).is_some_and(|(at_grant, last_current)| last_current < at_grant)
    }
}

/// The version of each valid Rollout, in whichever controller's copy is the oldest.
fn oldest_known(world: &World) -> BTreeMap<String, Version> {
    let caches: Vec<_> = world.controllers.iter().filter_map(|one| one.cache.as_ref()).collect();
    let oldest = |name: &String| {
        let versions = caches.iter().map(|cache| {
            cache.fleet.rollout(name)?;
            cache.version(Kind::Rollout, name)
        });
        Some((name.clone(), versions.min()??))
    };
    world.api.rollouts.names().filter_map(oldest).collect()
}
