//! Turns Kubernetes objects into a [`Fleet`], and remembers the version that each part came from.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::marks::Marks;
use super::model::{Fleet, Node, Policy, State};
use super::taints::Taint;
use crate::cluster::client::{self, Error};
use crate::cluster::condition::{self, HardwareReady};
use crate::cluster::ledger::{self, Ledger, SlotLedger};
use crate::cluster::node_state::{NodeState, Status};
use crate::cluster::{Moment, rollout};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    NodeState,
    Rollout,
    Ledger,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Node, Self::NodeState, Self::Rollout, Self::Ledger];

    /// Objects are read untyped and parsed one by one, so that a bad one cannot stall the rest.
    pub fn api(self, client: &Client) -> Api<DynamicObject> {
        fn erase<K: Resource<DynamicType = ()>>() -> ApiResource {
            ApiResource::erase::<K>(&())
        }
        let resource = match self {
            Self::Node => erase::<core::Node>(),
            Self::NodeState => erase::<NodeState>(),
            Self::Rollout => erase::<rollout::Rollout>(),
            Self::Ledger => erase::<SlotLedger>(),
        };
        Api::all_with(client.clone(), &resource)
    }
}

pub struct RolloutObject {
    created: Option<Moment>,
    pub generation: i64,
    pub policy: Result<Policy, String>,
    pub status: rollout::Status,
}

#[derive(Default)]
pub struct Objects {
    pub fleet: Fleet,
    pub rollouts: BTreeMap<String, RolloutObject>,
    /// Set while the ledger exists and cannot be parsed. Nothing may be planned then.
    pub ledger_error: Option<String>,
    /// Each object's metadata as it was read, for writing it back by compare-and-swap.
    versions: BTreeMap<(Kind, String), ObjectMeta>,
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
            client::list(&kind.api(client), "", keep).await?;
        }
        objects.fleet.now = Moment::now();
        Ok(objects)
    }

    pub fn version(&self, kind: Kind, name: &str) -> Option<&ObjectMeta> {
        self.versions.get(&(kind, name.to_owned()))
    }

    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &String> {
        self.versions.keys().filter(move |(it, _)| *it == kind).map(|(_, name)| name)
    }

    /// Returns whether anything that planning depends on has changed.
    pub fn insert(&mut self, kind: Kind, mut object: DynamicObject) -> bool {
        let name = object.name_any();
        let mut version = ObjectMeta { managed_fields: None, ..object.metadata.clone() };
        if kind == Kind::Node {
            // A Node is only ever patched, and these are most of its size.
            (version.labels, version.annotations) = (None, None);
        }
        self.versions.insert((kind, name.clone()), version);
        match kind {
            Kind::Node => {
                object.types = None;
                let Ok(node) = serde_json::to_value(object).and_then(serde_json::from_value) else {
                    return false;
                };
                let node = self::node(&node);
                self.fleet.nodes.insert(name, node.clone()) != Some(node)
            }
            Kind::NodeState => self.insert_state(name, &mut object),
            Kind::Rollout => {
                let rollout = RolloutObject {
                    created: object.creation_timestamp().map(|time| Moment(time.0)),
                    generation: object.metadata.generation.unwrap_or(0),
                    policy: part(&mut object, "spec").and_then(|spec| Policy::new(&name, spec)),
                    status: part(&mut object, "status").unwrap_or_default(),
                };
                self.rollouts.insert(name, rollout);
                self.order_rollouts();
                true
            }
            Kind::Ledger if name == ledger::NAME => {
                match part(&mut object, "spec") {
                    Ok(ledger) => (self.fleet.ledger, self.ledger_error) = (ledger, None),
                    Err(cause) => self.ledger_error = Some(cause),
                }
                true
            }
            Kind::Ledger => false,
        }
    }

    fn insert_state(&mut self, name: String, object: &mut DynamicObject) -> bool {
        let Ok(spec) = part(object, "spec") else {
            return self.fleet.states.remove(&name).is_some();
        };
        let mut status: Option<Status> = part(object, "status").ok();
        // The server's clock, where it tells: a node's own may be wrong, and most so after a boot.
        let writers =
            object.managed_fields().iter().filter(|it| it.subresource.as_deref() == Some("status"));
        let written = writers.filter_map(|it| Some(Moment(it.time.as_ref()?.0))).max();
        let claimed = status.as_mut().map(|status| std::mem::take(&mut status.heartbeat));
        let created = object.creation_timestamp().map(|time| Moment(time.0));
        let heard = written.or(claimed).or(created).unwrap_or_default();
        let state = State { uid: object.uid().unwrap_or_default(), spec, status, heard };
        let before = self.fleet.states.insert(name, state.clone());
        before.is_none_or(|before| State { heard, ..before } != state)
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        self.versions.remove(&(kind, name.to_owned()));
        match kind {
            Kind::Node => drop(self.fleet.nodes.remove(name)),
            Kind::NodeState => drop(self.fleet.states.remove(name)),
            Kind::Rollout => {
                self.rollouts.remove(name);
                self.order_rollouts();
            }
            Kind::Ledger if name == ledger::NAME => {
                (self.fleet.ledger, self.ledger_error) = (Ledger::default(), None);
            }
            Kind::Ledger => {}
        }
    }

    fn order_rollouts(&mut self) {
        let mut rollouts: Vec<_> = self.rollouts.values().collect();
        rollouts.sort_by_key(|rollout| rollout.created);
        self.fleet.rollouts = rollouts.iter().filter_map(|it| it.policy.clone().ok()).collect();
        let invalid = self.rollouts.iter().filter(|(_, it)| it.policy.is_err());
        self.fleet.invalid = invalid.map(|(name, _)| name.clone()).collect();
    }
}

fn part<T: DeserializeOwned>(object: &mut DynamicObject, key: &str) -> Result<T, String> {
    let value = object.data.get_mut(key).map(serde_json::Value::take).unwrap_or_default();
    serde_json::from_value(value).map_err(|error| format!("{key}: {error}"))
}

pub fn node(node: &core::Node) -> Node {
    let spec = node.spec.as_ref();
    let taint = |taint: &core::Taint| {
        Some(Taint {
            key: taint.key.clone(),
            value: taint.value.clone().filter(|value| !value.is_empty()),
            effect: serde_json::from_value(taint.effect.as_str().into()).ok()?,
            added: taint.time_added.as_ref().map(|time| time.0),
        })
    };
    Node {
        uid: condition::uid(node),
        labels: node.labels().clone(),
        taints: spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten())
            .filter_map(taint)
            .collect(),
        marks: Marks::new(
            spec.and_then(|it| it.unschedulable) == Some(true),
            node.annotations().clone(),
        ),
        hardware: HardwareReady::of(node).map(|condition| condition.verdict),
    }
}
