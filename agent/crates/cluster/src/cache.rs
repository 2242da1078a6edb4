//! Turns Kubernetes objects into a [`Fleet`], and remembers the version that each part came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::api::{ApiResource, ObjectMeta};
use kube::{Api, Client, Resource, ResourceExt};
use nodekeeper_core::model::ledger::{self, Ledger};
use nodekeeper_core::model::node_state::{Spec, Status};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::model::{budget, rollout_status, selection};
use nodekeeper_core::planner::explain::stored_status::StoredStatus;
use nodekeeper_core::planner::fleet::{Fleet, Node, State};
use nodekeeper_core::planner::other_tools;
use nodekeeper_core::planner::validated::{ValidBudget, ValidRollout};

use crate::client::{self, Error};
use crate::crd::{self, NodeState, SlotLedger};
use crate::object::Object;
use crate::{clock, node_object};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    NodeState,
    Rollout,
    Budget,
    /// The DaemonSet that carries kured's lock.
    Kured,
    Ledger,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Node, Self::NodeState, Self::Rollout, Self::Budget, Self::Kured, Self::Ledger];

    pub fn fields(self) -> &'static str {
        if self == Self::Kured { "metadata.name=kured" } else { "" }
    }

    /// Whether we do without it, where we have no right to read it.
    pub fn is_optional(self) -> bool {
        self == Self::Kured
    }

    pub fn resource(self) -> ApiResource {
        fn erase<K: Resource<DynamicType = ()>>() -> ApiResource {
            ApiResource::erase::<K>(&())
        }
        match self {
            Self::Node => erase::<core::Node>(),
            Self::NodeState => erase::<NodeState>(),
            Self::Rollout => erase::<crd::Rollout>(),
            Self::Budget => erase::<crd::Budget>(),
            Self::Kured => erase::<k8s_openapi::api::apps::v1::DaemonSet>(),
            Self::Ledger => erase::<SlotLedger>(),
        }
    }

    pub fn api(self, client: &Client) -> Api<Object> {
        Api::all_with(client.clone(), &self.resource())
    }
}

/// What a new version of an object means for planning.
#[derive(Debug, PartialEq, Eq)]
pub enum Changed {
    Nothing,
    /// This node's Node or NodeState.
    Node(String),
    Ledger,
    /// A Rollout or a Budget, which may bear on any node.
    Rules,
}

pub struct RolloutObject {
    created: Moment,
    pub policy: Result<ValidRollout, String>,
    pub reported: StoredStatus<rollout_status::Status>,
}

#[derive(Default)]
pub struct Objects {
    pub fleet: Fleet,
    pub rollouts: BTreeMap<String, RolloutObject>,
    pub budgets: BTreeMap<String, StoredStatus<budget::Status>>,
    /// Set while the ledger exists and cannot be parsed. Nothing may be planned then.
    pub ledger_error: Option<String>,
    /// Each object's metadata as it was read, for writing it back by compare-and-swap.
    versions: BTreeMap<Kind, BTreeMap<String, Box<ObjectMeta>>>,
}

fn read_reported<S: Default + serde::de::DeserializeOwned>(object: &Object) -> StoredStatus<S> {
    StoredStatus {
        generation: object.metadata.generation.unwrap_or(0),
        status: object.status().unwrap_or_default(),
    }
}

impl Objects {
    /// One look at the whole cluster.
    pub async fn list(client: &Client) -> Result<Self, Error> {
        let mut objects = Self::default();
        // The ledger last: a number on any other object is then already in it.
        for kind in Kind::ALL {
            let keep = |object| {
                objects.insert(kind, object);
                None::<()>
            };
            match client::list(&kind.api(client), kind.fields(), keep).await {
                Err(Error::Refused(status)) if kind.is_optional() && Error::is_denied(&status) => {}
                other => drop(other?),
            }
        }
        objects.fleet.now = clock::now();
        objects.fleet.repair_limit.clone_from(&objects.fleet.ledger.repair_limit);
        Ok(objects)
    }

    pub fn version(&self, kind: Kind, name: &str) -> Option<&ObjectMeta> {
        Some(self.versions.get(&kind)?.get(name)?)
    }

    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &String> {
        self.versions.get(&kind).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn insert(&mut self, kind: Kind, mut object: Object) -> Changed {
        let name = object.name_any();
        let changed = match kind {
            Kind::Node => self.insert_node(&name, &mut object),
            Kind::NodeState => self.insert_state(&name, &object),
            Kind::Rollout => self.insert_rollout(&name, &object),
            Kind::Budget => {
                self.budgets.insert(name.clone(), read_reported(&object));
                self.set_rule(rule(&name, &object))
            }
            Kind::Kured => self.set_kured_holders(other_tools::kured_holders(object.annotations())),
            Kind::Ledger if name == ledger::NAME => {
                match object.spec() {
                    Ok(ledger) => (self.fleet.ledger, self.ledger_error) = (ledger, None),
                    Err(cause) => self.ledger_error = Some(cause),
                }
                Changed::Ledger
            }
            Kind::Ledger => Changed::Nothing,
        };
        self.versions.entry(kind).or_default().insert(name.clone(), object.metadata.into());
        if self.refresh_bare_metal(kind, &name) { Changed::Node(name) } else { changed }
    }

    /// A real Node always comes first, so that no label can spare one its drain. True on a change.
    fn refresh_bare_metal(&mut self, kind: Kind, name: &str) -> bool {
        if !matches!(kind, Kind::Node | Kind::NodeState) || self.version(Kind::Node, name).is_some()
        {
            return false;
        }
        let enrolled = self.version(Kind::NodeState, name).filter(|it| crd::is_bare_metal(it));
        let node = enrolled.map(|it| Node {
            uid: it.uid.clone().unwrap_or_default(),
            labels: it.labels.clone().unwrap_or_default(),
            is_bare_metal: true,
            ..Node::default()
        });
        let before = self.fleet.nodes.remove(name);
        let has_changed = before != node;
        self.fleet.nodes.extend(node.map(|it| (name.to_owned(), it)));
        has_changed
    }

    fn insert_node(&mut self, name: &str, object: &mut Object) -> Changed {
        match node_object::read(object) {
            Ok((node, _)) if self.fleet.nodes.get(name) != Some(&node) => {
                self.fleet.nodes.insert(name.to_owned(), node);
                Changed::Node(name.to_owned())
            }
            _ => Changed::Nothing,
        }
    }

    fn insert_state(&mut self, name: &str, object: &Object) -> Changed {
        let Ok(mut spec) = object.spec::<Spec>() else {
            self.fleet.states.remove(name);
            return Changed::Node(name.to_owned());
        };
        // However many nodes carry a document, we keep one copy.
        for work in &mut spec.work {
            let shared = self.fleet.rollout(&work.rollout).and_then(ValidRollout::work);
            let shared = shared.map(|current| &current.document);
            if let Some(shared) = shared.filter(|it| **it == work.document) {
                work.document = Arc::clone(shared);
            }
        }
        let mut status = object.status::<Status>().ok().filter(|it| *it != Status::default());
        let claimed = status.as_mut().map(|status| std::mem::take(&mut status.heartbeat));
        let created = object.creation_timestamp().map(|time| Moment(time.0));
        // The server's clock, where it tells: a node's own may be wrong, and most so after a boot.
        let heard = object.status_written.or(claimed).or(created).unwrap_or_default();
        let state = State { uid: object.uid().unwrap_or_default(), spec, status, heard };
        if let Some(known) = self.fleet.states.get_mut(name) {
            known.heard = heard;
            if *known == state {
                return Changed::Nothing;
            }
        }
        self.fleet.states.insert(name.to_owned(), state);
        Changed::Node(name.to_owned())
    }

    fn insert_rollout(&mut self, name: &str, object: &Object) -> Changed {
        let (created, reported) = (
            object.creation_timestamp().map(|it| Moment(it.0)).unwrap_or_default(),
            read_reported(object),
        );
        let is_same = self.version(Kind::Rollout, name).is_some_and(|it| {
            (&it.uid, it.generation) == (&object.metadata.uid, object.metadata.generation)
        });
        if let Some(known) = self.rollouts.get_mut(name).filter(|_| is_same) {
            known.reported = reported;
            return Changed::Nothing;
        }
        let policy = object.spec().and_then(|spec| ValidRollout::new(name, spec));
        self.rollouts.insert(name.to_owned(), RolloutObject { created, policy, reported });
        self.order_rollouts()
    }

    /// As if the Rollout had been applied. An edit keeps its age.
    pub fn suppose(&mut self, policy: ValidRollout) {
        let known = self.rollouts.get(policy.name());
        let created = known.map_or(Moment(jiff::Timestamp::MAX), |it| it.created);
        let reported = StoredStatus { generation: 0, status: rollout_status::Status::default() };
        self.rollouts.insert(
            policy.name().to_owned(),
            RolloutObject { created, policy: Ok(policy), reported },
        );
        self.order_rollouts();
    }

    pub fn set_rule(&mut self, rule: ValidBudget) -> Changed {
        let rules = &mut self.fleet.budgets;
        if rules.contains(&rule) {
            return Changed::Nothing;
        }
        rules.retain(|it| it.name != rule.name);
        rules.insert(rules.partition_point(|it| it.name < rule.name), rule);
        Changed::Rules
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
            Kind::Budget => {
                self.budgets.remove(name);
                self.fleet.budgets.retain(|it| it.name != name);
                return Changed::Rules;
            }
            Kind::Ledger if name == ledger::NAME => {
                (self.fleet.ledger, self.ledger_error) = (Ledger::default(), None);
                return Changed::Ledger;
            }
            Kind::Kured => return self.set_kured_holders(BTreeSet::new()),
            Kind::Ledger => return Changed::Nothing,
        }
        self.refresh_bare_metal(kind, name);
        Changed::Node(name.to_owned())
    }

    fn set_kured_holders(&mut self, holders: BTreeSet<String>) -> Changed {
        let before = std::mem::replace(&mut self.fleet.kured_holders, holders);
        if before == self.fleet.kured_holders { Changed::Nothing } else { Changed::Rules }
    }

    fn order_rollouts(&mut self) -> Changed {
        let mut rollouts: Vec<_> = self.rollouts.values().collect();
        rollouts.sort_by_key(|rollout| rollout.created);
        self.fleet.rollouts = rollouts.iter().filter_map(|it| it.policy.clone().ok()).collect();
        let invalid = self.rollouts.iter().filter(|(_, it)| it.policy.is_err());
        self.fleet.invalid = invalid.map(|(name, _)| name.clone()).collect();
        Changed::Rules
    }
}

/// A Budget that cannot be read still stops only its own nodes, unless its selector is what is wrong.
fn rule(name: &str, object: &Object) -> ValidBudget {
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Reach {
        node_selector: selection::Selector,
    }
    match object.spec() {
        Ok(spec) => ValidBudget::new(name, spec),
        Err(cause) => ValidBudget::unreadable(
            name,
            object.spec::<Reach>().unwrap_or_default().node_selector,
            cause,
        ),
    }
}
