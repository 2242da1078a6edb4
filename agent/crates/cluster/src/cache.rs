//! Turns Kubernetes objects into a [`Fleet`], and remembers the version that each part came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use nodekeeper_core::model::ledger::{self, Ledger};
use nodekeeper_core::model::node_state::{Spec, Status};
use nodekeeper_core::model::revision::{PROMOTED_ANNOTATION, Revision};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::model::{budget, rollout_status, selection};
use nodekeeper_core::planner::explain::overview::Runs;
use nodekeeper_core::planner::explain::stored_status::StoredStatus;
use nodekeeper_core::planner::fleet::{Fleet, Node, State};
use nodekeeper_core::planner::history::History;
use nodekeeper_core::planner::other_tools;
use nodekeeper_core::planner::validated::{InvalidRollout, ValidBudget, ValidRollout};

use crate::client::{self, Error};
use crate::dra::Slices;
use crate::kind::Kind;
use crate::object::{Object, created};
use crate::{clock, crd, node_maintenance, node_object, revisions};

/// What a new version of an object means for planning.
#[derive(Debug, PartialEq, Eq)]
pub enum Changed {
    Nothing,
    /// This node's Node, NodeState, ResourceSlices or NodeMaintenance.
    Node(String),
    Ledger,
    /// A Rollout, a revision, a Budget or kured's lock, which may affect any node, or a whole new list.
    Everything,
}

pub struct RolloutObject {
    created: Moment,
    /// The validated Rollout, or why its spec is not valid.
    pub validated: Result<ValidRollout, InvalidRollout>,
    pub stored: StoredStatus<rollout_status::Status>,
}

/// A copy of the cluster's objects, in the form that the planner reads.
#[derive(Default)]
pub struct Objects {
    pub fleet: Fleet,
    pub rollouts: BTreeMap<String, RolloutObject>,
    pub budgets: BTreeMap<String, StoredStatus<budget::Status>>,
    /// Set while the ledger exists and cannot be parsed. Nothing may be planned then.
    pub ledger_error: Option<String>,
    pub(crate) slices: Slices,
    /// Each revision without its packages, by the name of its object.
    revisions: BTreeMap<String, Revision>,
    /// Each object's metadata as it was read, for writing it back by compare-and-swap.
    versions: BTreeMap<Kind, BTreeMap<String, Box<ObjectMeta>>>,
}

fn read_stored_status<S: Default + serde::de::DeserializeOwned>(
    object: &Object,
) -> StoredStatus<S> {
    StoredStatus {
        generation: object.metadata.generation.unwrap_or(0),
        status: object.status().unwrap_or_default(),
    }
}

impl Objects {
    /// Lists the whole cluster once.
    pub async fn list(client: &Client) -> Result<Self, Error> {
        let mut objects = Self::default();
        // The ledger is listed last, so that it has every grant that another object refers to.
        for kind in Kind::ALL {
            let insert = |object| drop(objects.insert(kind, object));
            match client::for_each(&kind.api(client), kind.fields(), insert).await {
                Err(error) if kind.is_optional() && error.is_denied() => {}
                other => other?,
            }
        }
        objects.fleet.now = clock::now();
        objects.fleet.adopt_recorded_settings();
        Ok(objects)
    }

    /// An object's metadata as it was last read.
    pub fn version(&self, kind: Kind, name: &str) -> Option<&ObjectMeta> {
        Some(self.versions.get(&kind)?.get(name)?)
    }

    /// The latest run of each Rollout, as its status has it.
    pub fn runs(&self) -> Runs {
        let run = |rollout: &RolloutObject| rollout.stored.status.run.clone();
        self.rollouts.iter().map(|(name, rollout)| (name.clone(), run(rollout))).collect()
    }

    /// What is on record of the Rollout that has this name now, and of no earlier one.
    pub fn history(&self, rollout: &str) -> History {
        let Some(metadata) = self.version(Kind::Rollout, rollout) else {
            return History::default();
        };
        let own = self.revisions.iter().filter(|(name, revision)| {
            revision.rollout == rollout && **name == revisions::name(metadata, revision.number)
        });
        let mut recorded: Vec<_> = own.map(|(_, revision)| revision.clone()).collect();
        recorded.sort_by_key(|revision| revision.number);
        let generation = metadata.generation.unwrap_or(0);
        let is_halted = self
            .rollouts
            .get(rollout)
            .is_some_and(|known| known.stored.status.is_stopped_by_failures());
        History { recorded, generation, promoted: promoted(metadata).cloned(), is_halted }
    }

    /// The name of the object that records this revision of the Rollout.
    pub(crate) fn revision_name(&self, rollout: &str, number: u64) -> String {
        let metadata = self.version(Kind::Rollout, rollout);
        metadata.map(|metadata| revisions::name(metadata, number)).unwrap_or_default()
    }

    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &String> {
        self.versions.get(&kind).into_iter().flat_map(BTreeMap::keys)
    }

    /// Adds an object, or replaces the cached version of it.
    pub fn insert(&mut self, kind: Kind, mut object: Object) -> Changed {
        let name = object.key();
        let changed = match kind {
            Kind::Node => self.insert_node(&name, &mut object),
            Kind::NodeState => self.insert_state(&name, &object),
            Kind::Rollout => self.insert_rollout(&name, &object),
            Kind::Revision => {
                match object.spec() {
                    Ok(revision) => drop(self.revisions.insert(name.clone(), revision)),
                    Err(cause) => tracing::warn!("the revision {name} cannot be read: {cause}"),
                }
                Changed::Everything
            }
            Kind::Budget => {
                self.budgets.insert(name.clone(), read_stored_status(&object));
                self.set_budget(read_budget(&name, &object))
            }
            Kind::Kured => self.set_kured_holders(other_tools::kured_holders(object.annotations())),
            Kind::ResourceSlice => {
                let node = self.slices.insert(&name, &object);
                self.count_dra_gpus(node)
            }
            Kind::NodeMaintenance => {
                self.set_maintenance(&name, node_maintenance::node_if_begun(&object))
            }
            Kind::Ledger if name == ledger::NAME => {
                match object.spec() {
                    Ok(ledger) => self.set_ledger(ledger),
                    Err(cause) => self.ledger_error = Some(cause),
                }
                Changed::Ledger
            }
            Kind::Ledger => Changed::Nothing,
        };
        self.versions.entry(kind).or_default().insert(name.clone(), object.metadata.into());
        if matches!(kind, Kind::Rollout | Kind::Revision) && changed == Changed::Everything {
            self.order_rollouts();
        }
        if self.refresh_bare_metal(kind, &name) { Changed::Node(name) } else { changed }
    }

    /// Adds, updates or removes the node that a bare-metal NodeState stands for, and returns whether
    /// that changed anything. A real Node of that name wins, so that no label can skip its drain.
    fn refresh_bare_metal(&mut self, kind: Kind, name: &str) -> bool {
        if !matches!(kind, Kind::Node | Kind::NodeState) || self.version(Kind::Node, name).is_some()
        {
            return false;
        }
        let enrolled =
            self.version(Kind::NodeState, name).filter(|state| crd::is_bare_metal(state));
        let node = enrolled.map(|state| Node {
            uid: state.uid.clone().unwrap_or_default(),
            labels: state.labels.clone().unwrap_or_default(),
            is_bare_metal: true,
            ..Node::default()
        });
        let before = self.fleet.nodes.remove(name);
        let has_changed = before != node;
        if let Some(node) = node {
            self.fleet.nodes.insert(name.to_owned(), node);
        }
        has_changed
    }

    fn insert_node(&mut self, name: &str, object: &mut Object) -> Changed {
        let Ok((mut node, _)) = node_object::read(object) else { return Changed::Nothing };
        node.gpus.dra = self.slices.gpus(name);
        if self.fleet.nodes.get(name) == Some(&node) {
            return Changed::Nothing;
        }
        self.fleet.nodes.insert(name.to_owned(), node);
        Changed::Node(name.to_owned())
    }

    /// Updates the node whose ResourceSlices have changed.
    fn count_dra_gpus(&mut self, name: Option<String>) -> Changed {
        let Some(name) = name else { return Changed::Nothing };
        let Some(node) = self.fleet.nodes.get_mut(&name) else { return Changed::Nothing };
        let before = std::mem::replace(&mut node.gpus.dra, self.slices.gpus(&name));
        if before == node.gpus.dra { Changed::Nothing } else { Changed::Node(name) }
    }

    fn insert_state(&mut self, name: &str, object: &Object) -> Changed {
        let mut spec = match object.spec::<Spec>() {
            Ok(spec) => spec,
            Err(cause) => {
                tracing::warn!("the NodeState {name} cannot be read: {cause}");
                self.fleet.states.remove(name);
                return Changed::Node(name.to_owned());
            }
        };
        // Share the Rollout's document, so that it is in memory once however many nodes carry it.
        for work in &mut spec.work {
            let shared = self.fleet.rollout(&work.rollout).and_then(ValidRollout::work);
            let shared = shared.map(|current| &current.document);
            if let Some(shared) = shared.filter(|shared| **shared == work.document) {
                work.document = Arc::clone(shared);
            }
        }
        let (mut status, unread) = object.readable_status::<Status>();
        // No plan depends on past faults, and a large fleet's would take tens of megabytes.
        status.faults = None;
        let mut status = Some(status).filter(|status| *status != Status::default());
        // Take the heartbeat out of the status, so that a heartbeat alone causes no new plan.
        let by_agent = status.as_mut().map(|status| std::mem::take(&mut status.heartbeat));
        // Prefer the API server's clock. A node's own may be wrong, above all just after a boot.
        let heard = object.status_written.or(by_agent).or(created(object)).unwrap_or_default();
        let state = State { uid: object.uid().unwrap_or_default(), spec, status, heard };
        if let Some(known) = self.fleet.states.get_mut(name) {
            known.heard = heard;
            if *known == state {
                return Changed::Nothing;
            }
        }
        if let Some(cause) = unread {
            tracing::warn!(
                "a part of the NodeState {name} is left unread; is its agent newer? {cause}"
            );
        }
        self.fleet.states.insert(name.to_owned(), state);
        Changed::Node(name.to_owned())
    }

    fn insert_rollout(&mut self, name: &str, object: &Object) -> Changed {
        let created = created(object).unwrap_or_default();
        let stored = read_stored_status(object);
        let has_same_spec = self.version(Kind::Rollout, name).is_some_and(|known| {
            known.uid == object.metadata.uid
                && known.generation == object.metadata.generation
                && promoted(known) == promoted(&object.metadata)
        });
        if has_same_spec && let Some(known) = self.rollouts.get_mut(name) {
            known.stored = stored;
            return Changed::Nothing;
        }
        let validated = (object.spec().and_then(|spec| ValidRollout::new(name, spec)))
            .map_err(|cause| InvalidRollout { cause, selector: read_selector(object) });
        self.rollouts.insert(name.to_owned(), RolloutObject { created, validated, stored });
        Changed::Everything
    }

    /// For the dry run: adds a Rollout as if it had been applied. An edited one keeps its age.
    pub fn insert_unapplied(&mut self, rollout: ValidRollout) {
        let known = self.rollouts.get(rollout.name());
        let created = known.map_or(Moment(jiff::Timestamp::MAX), |known| known.created);
        let stored = StoredStatus { generation: 0, status: rollout_status::Status::default() };
        self.rollouts.insert(
            rollout.name().to_owned(),
            RolloutObject { created, validated: Ok(rollout), stored },
        );
        self.order_rollouts();
    }

    /// Adds or replaces a Budget. The fleet's Budgets stay sorted by name.
    pub fn set_budget(&mut self, budget: ValidBudget) -> Changed {
        let budgets = &mut self.fleet.budgets;
        if budgets.contains(&budget) {
            return Changed::Nothing;
        }
        budgets.retain(|other| other.name != budget.name);
        budgets.insert(budgets.partition_point(|other| other.name < budget.name), budget);
        Changed::Everything
    }

    pub fn remove(&mut self, kind: Kind, name: &str) -> Changed {
        self.versions.entry(kind).or_default().remove(name);
        match kind {
            Kind::Node => drop(self.fleet.nodes.remove(name)),
            Kind::NodeState => drop(self.fleet.states.remove(name)),
            Kind::Rollout => {
                self.rollouts.remove(name);
                return self.order_rollouts();
            }
            Kind::Revision => {
                self.revisions.remove(name);
                return self.order_rollouts();
            }
            Kind::Budget => {
                self.budgets.remove(name);
                self.fleet.budgets.retain(|budget| budget.name != name);
                return Changed::Everything;
            }
            Kind::Ledger if name == ledger::NAME => {
                self.set_ledger(Ledger::default());
                return Changed::Ledger;
            }
            Kind::Kured => return self.set_kured_holders(BTreeSet::new()),
            Kind::ResourceSlice => {
                let node = self.slices.remove(name);
                return self.count_dra_gpus(node);
            }
            Kind::NodeMaintenance => return self.set_maintenance(name, None),
            Kind::Ledger => return Changed::Nothing,
        }
        self.refresh_bare_metal(kind, name);
        Changed::Node(name.to_owned())
    }

    fn set_ledger(&mut self, ledger: Ledger) {
        self.fleet.ledger = ledger;
        self.ledger_error = None;
    }

    fn set_maintenance(&mut self, key: &str, node: Option<String>) -> Changed {
        let before = match node.clone() {
            Some(node) => self.fleet.maintenances.insert(key.to_owned(), node),
            None => self.fleet.maintenances.remove(key),
        };
        let is_changed = before != node;
        node.or(before).filter(|_| is_changed).map_or(Changed::Nothing, Changed::Node)
    }

    fn set_kured_holders(&mut self, holders: BTreeSet<String>) -> Changed {
        let before = std::mem::replace(&mut self.fleet.kured_holders, holders);
        if before == self.fleet.kured_holders { Changed::Nothing } else { Changed::Everything }
    }

    /// Gives each Rollout its history, and rebuilds the fleet's list of valid ones, oldest first, and
    /// its set of invalid ones.
    fn order_rollouts(&mut self) -> Changed {
        let histories: Vec<_> = self.rollouts.keys().map(|name| self.history(name)).collect();
        for (rollout, history) in self.rollouts.values_mut().zip(histories) {
            if let Ok(valid) = &mut rollout.validated {
                valid.set_history(history);
            }
        }
        let mut rollouts: Vec<_> = self.rollouts.values().collect();
        rollouts.sort_by_key(|rollout| rollout.created);
        self.fleet.rollouts =
            rollouts.iter().filter_map(|rollout| rollout.validated.clone().ok()).collect();
        self.fleet.invalid = (self.rollouts.iter())
            .filter_map(|(name, rollout)| {
                Some((name.clone(), rollout.validated.as_ref().err()?.clone()))
            })
            .collect();
        Changed::Everything
    }
}

fn promoted(rollout: &ObjectMeta) -> Option<&String> {
    rollout.annotations.as_ref()?.get(PROMOTED_ANNOTATION)
}

/// A Budget that cannot be parsed blocks the nodes that it selects.
fn read_budget(name: &str, object: &Object) -> ValidBudget {
    match object.spec() {
        Ok(spec) => ValidBudget::new(name, spec),
        Err(cause) => ValidBudget::unreadable(name, read_selector(object), cause),
    }
}

/// The selector of an object that is not valid. If that cannot be parsed either, it selects every node.
fn read_selector(object: &Object) -> selection::Selector {
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct SelectorOnly {
        node_selector: selection::Selector,
    }
    object.spec::<SelectorOnly>().unwrap_or_default().node_selector
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_fault_summary_is_not_kept_and_causes_no_plan() {
        let state = |faults: Value| {
            let status = json!({"nodeUid": "u", "faults": faults});
            let state = json!({"metadata": {"name": "a"}, "status": status});
            serde_json::from_str(&state.to_string()).unwrap()
        };
        let mut objects = Objects::default();
        assert_eq!(objects.insert(Kind::NodeState, state(Value::Null)), Changed::Node("a".into()));
        let with_faults = state(json!({"omitted": {"entries": 1}}));
        assert_eq!(objects.insert(Kind::NodeState, with_faults), Changed::Nothing);
        assert_eq!(objects.fleet.report("a", "u").unwrap().1.faults, None);
    }
}
