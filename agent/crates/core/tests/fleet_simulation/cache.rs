//! A client's copy of the cluster. Each kind has a watch of its own, so each can be behind.

use std::collections::BTreeMap;

use nodekeeper_core::planner::CachedPlan;
use nodekeeper_core::planner::fleet::{Fleet, State};
use strum::VariantArray;

use crate::api::{Api, StoredRevision, StoredRollout, Table, Version};
use crate::kubelet::STARTUP_TAINT;

#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Kind {
    Node,
    NodeState,
    Rollout,
    Budget,
    Ledger,
    Revision,
}

/// How far the watch of one kind has come.
#[derive(Default)]
struct Watch {
    revision: Version,
    versions: BTreeMap<String, Version>,
}

impl Watch {
    /// Notes the version of one object, and says whether it is a new one.
    fn note(&mut self, name: &str, version: Option<Version>) -> bool {
        let known = match version {
            Some(version) => self.versions.insert(name.to_owned(), version),
            None => self.versions.remove(name),
        };
        known != version
    }

    /// The names whose objects have changed, come or gone.
    fn behind<T: Clone + PartialEq>(&mut self, table: &Table<T>) -> Vec<String> {
        if std::mem::replace(&mut self.revision, table.revision()) == table.revision() {
            return Vec::new();
        }
        let names = table.names().chain(self.versions.keys());
        let is_behind = |name: &&String| self.versions.get(*name).copied() != table.version(name);
        names.filter(is_behind).cloned().collect()
    }
}

#[derive(Default)]
pub struct Cache {
    pub fleet: Fleet,
    /// `None` once a change has made the last full plan useless.
    pub plan: Option<CachedPlan>,
    /// Oldest first.
    rollouts: Vec<StoredRollout>,
    revisions: BTreeMap<String, StoredRevision>,
    watches: [Watch; Kind::VARIANTS.len()],
}

impl Cache {
    pub fn listed(api: &Api) -> Self {
        let mut cache = Self::default();
        cache.fleet.tainting.startup_key = Some(STARTUP_TAINT.into());
        for kind in Kind::VARIANTS {
            cache.catch_up(api, *kind);
        }
        cache
    }

    pub fn version(&self, kind: Kind, name: &str) -> Option<Version> {
        self.watches[kind as usize].versions.get(name).copied()
    }

    pub fn is_current(&self, api: &Api, kind: Kind) -> bool {
        let revision = match kind {
            Kind::Node => api.nodes.revision(),
            Kind::NodeState => api.states.revision(),
            Kind::Rollout => api.rollouts.revision(),
            Kind::Budget => api.budgets.revision(),
            Kind::Ledger => api.ledgers.revision(),
            Kind::Revision => api.revisions.revision(),
        };
        self.watches[kind as usize].revision == revision
    }

    pub fn catch_up(&mut self, api: &Api, kind: Kind) {
        let watch = &mut self.watches[kind as usize];
        let behind = match kind {
            Kind::Node => watch.behind(&api.nodes),
            Kind::NodeState => watch.behind(&api.states),
            Kind::Rollout => watch.behind(&api.rollouts),
            Kind::Budget => watch.behind(&api.budgets),
            Kind::Ledger => watch.behind(&api.ledgers),
            Kind::Revision => watch.behind(&api.revisions),
        };
        for name in behind {
            self.read(api, kind, &name);
        }
    }

    /// Reads one object, as the response to a write brings it.
    pub fn read(&mut self, api: &Api, kind: Kind, name: &str) {
        if !self.watches[kind as usize].note(name, version(api, kind, name)) {
            return;
        }
        match kind {
            Kind::Node => {
                set(&mut self.fleet.nodes, name, api.nodes.get(name));
                self.mark_changed(name);
            }
            Kind::NodeState => self.read_state(name, api.states.get(name)),
            Kind::Rollout => {
                self.rollouts = api.rollouts.objects().cloned().collect();
                self.rollouts.sort_by_key(|rollout| rollout.created);
                self.list_rollouts();
            }
            Kind::Revision => {
                set(&mut self.revisions, name, api.revisions.get(name));
                self.list_rollouts();
            }
            Kind::Budget => {
                self.fleet.budgets = api.budgets.objects().cloned().collect();
                self.plan = None;
            }
            Kind::Ledger => self.fleet.ledger = api.ledger().cloned().unwrap_or_default(),
        }
    }

    pub fn mark_changed(&mut self, node: &str) {
        if let Some(plan) = &mut self.plan {
            plan.mark_changed(node);
        }
    }

    /// A heartbeat alone does not count as a change.
    fn read_state(&mut self, name: &str, state: Option<&State>) {
        if let (Some(known), Some(state)) = (self.fleet.states.get_mut(name), state) {
            known.heard = state.heard;
            if known == state {
                return;
            }
        }
        set(&mut self.fleet.states, name, state);
        self.mark_changed(name);
    }

    pub fn rollout(&self, name: &str) -> &StoredRollout {
        self.rollouts.iter().find(|stored| <&str>::from(stored.manifest.name) == name).unwrap()
    }

    fn list_rollouts(&mut self) {
        self.fleet.rollouts.clear();
        self.fleet.invalid.clear();
        for rollout in &self.rollouts {
            let name: &str = rollout.manifest.name.into();
            match rollout.validated.clone() {
                Ok(mut valid) => {
                    valid.set_history(rollout.history(self.revisions.values()));
                    self.fleet.rollouts.push(valid);
                }
                Err(invalid) => drop(self.fleet.invalid.insert(name.to_owned(), invalid)),
            }
        }
        self.plan = None;
    }
}

pub fn version(api: &Api, kind: Kind, name: &str) -> Option<Version> {
    match kind {
        Kind::Node => api.nodes.version(name),
        Kind::NodeState => api.states.version(name),
        Kind::Rollout => api.rollouts.version(name),
        Kind::Budget => api.budgets.version(name),
        Kind::Ledger => api.ledgers.version(name),
        Kind::Revision => api.revisions.version(name),
    }
}

fn set<T: Clone>(objects: &mut BTreeMap<String, T>, name: &str, object: Option<&T>) {
    match object {
        Some(object) => objects.insert(name.to_owned(), object.clone()),
        None => objects.remove(name),
    };
}
