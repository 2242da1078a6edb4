//! A model of the API server: versioned objects, compare-and-swap, and a backup of etcd.

use std::collections::BTreeMap;

use nodekeeper_core::model::ledger::{self, Ledger};
use nodekeeper_core::model::node_state::{self, Status};
use nodekeeper_core::model::quarantine::Decisions;
use nodekeeper_core::model::revision::Record;
use nodekeeper_core::planner::fleet::{Node, State};
use nodekeeper_core::planner::history::History;
use nodekeeper_core::planner::validated::{InvalidRollout, ValidBudget, ValidRollout};

use crate::manifests::{Manifest, RolloutName};
use crate::time::Seconds;

pub type Version = u64;

/// The objects of one kind.
#[derive(Clone)]
pub struct Table<T> {
    rows: BTreeMap<String, (Version, T)>,
    /// Rises with each change, and is the version of the object that changed.
    revision: Version,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), revision: 0 }
    }
}

impl<T: Clone + PartialEq> Table<T> {
    pub fn revision(&self) -> Version {
        self.revision
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.rows.get(name).map(|(_, object)| object)
    }

    pub fn version(&self, name: &str) -> Option<Version> {
        self.rows.get(name).map(|(version, _)| *version)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.rows.keys()
    }

    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.rows.values().map(|(_, object)| object)
    }

    /// A UID that no earlier object of this kind has had.
    pub fn new_uid(&self, name: &str) -> String {
        format!("{name}-{}", self.revision)
    }

    pub fn put(&mut self, name: &str, object: T) {
        if self.get(name) != Some(&object) {
            self.revision += 1;
            self.rows.insert(name.to_owned(), (self.revision, object));
        }
    }

    /// Does nothing if there is no such object.
    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut T)) {
        if let Some(mut object) = self.get(name).cloned() {
            edit(&mut object);
            self.put(name, object);
        }
    }

    pub fn delete(&mut self, name: &str) {
        self.revision += 1;
        self.rows.remove(name);
    }

    fn restore(&mut self, backup: Self) {
        self.revision += 1;
        self.rows = backup.rows;
    }
}

#[derive(Clone, PartialEq)]
pub struct StoredRollout {
    pub created: Version,
    pub generation: i64,
    /// The annotation for a promotion.
    pub promoted: Option<String>,
    pub manifest: Manifest,
    pub validated: Result<ValidRollout, InvalidRollout>,
}

impl StoredRollout {
    pub fn revision_name(&self, number: u64) -> String {
        format!("{}-{number}", self.created)
    }

    pub fn history<'r>(&self, records: impl Iterator<Item = &'r StoredRevision>) -> History {
        let own = records.filter(|stored| stored.owner == self.created);
        let mut recorded: Vec<_> = own.map(|stored| stored.record.revision.clone()).collect();
        recorded.sort_by_key(|revision| revision.number);
        History {
            recorded,
            generation: self.generation,
            promoted: self.promoted.clone(),
            ..History::default()
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct StoredRevision {
    /// The version at which its Rollout was created.
    pub owner: Version,
    pub record: Record,
}

#[derive(Clone, Default)]
pub struct Api {
    pub nodes: Table<Node>,
    pub states: Table<State>,
    pub rollouts: Table<StoredRollout>,
    /// False for a cluster whose CRDs are from before there were revisions.
    pub has_revisions: bool,
    pub revisions: Table<StoredRevision>,
    pub budgets: Table<ValidBudget>,
    pub ledgers: Table<Ledger>,
    pub down_until: Seconds,
}

impl Api {
    pub fn is_up(&self, now: Seconds) -> bool {
        now >= self.down_until
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledgers.get(ledger::NAME)
    }

    /// What the agent of the present Node has reported.
    pub fn status(&self, name: &str) -> Option<&Status> {
        let status = self.states.get(name)?.status.as_ref()?;
        (status.node_uid == self.nodes.get(name)?.uid).then_some(status)
    }

    /// The quarantines and releases that a controller can know of.
    pub fn decisions(&self, name: &str) -> Decisions {
        let uid = self.nodes.get(name).map_or("", |node| &node.uid);
        let on_state = (self.states.get(name))
            .map(|state| node_state::quarantine_decisions(&state.spec, state.status.as_ref(), uid));
        on_state.unwrap_or_default().merged(&self.decisions_on_node(name))
    }

    pub fn decisions_on_node(&self, name: &str) -> Decisions {
        let noted = self.nodes.get(name).and_then(|node| node.cordon.quarantine());
        noted.unwrap_or_default().decisions
    }

    pub fn manifest(&self, name: RolloutName) -> Option<Manifest> {
        Some(self.rollouts.get(name.into())?.manifest)
    }

    pub fn apply(&mut self, manifest: Manifest) {
        let name = manifest.name.into();
        let old = self.rollouts.get(name);
        let created = old.map_or(self.rollouts.revision, |old| old.created);
        let generation = old.map_or(1, |old| old.generation + i64::from(old.manifest != manifest));
        let promoted = old.and_then(|old| old.promoted.clone());
        let validated = manifest.validate();
        self.rollouts
            .put(name, StoredRollout { created, generation, promoted, manifest, validated });
    }

    pub fn restore(&mut self, backup: Self) {
        self.nodes.restore(backup.nodes);
        self.states.restore(backup.states);
        self.rollouts.restore(backup.rollouts);
        self.revisions.restore(backup.revisions);
        self.budgets.restore(backup.budgets);
        self.ledgers.restore(backup.ledgers);
    }
}
