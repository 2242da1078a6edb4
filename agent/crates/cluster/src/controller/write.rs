//! Turns the planner's writes into requests, each against the version of the object that it read.

use std::collections::BTreeSet;

use kube::Client;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use nodekeeper_core::model::condition::HardwareReady;
use nodekeeper_core::model::ledger::{self, Ledger, Slot};
use nodekeeper_core::model::node_state::Spec;
use nodekeeper_core::planner::taints::Taint;
use nodekeeper_core::planner::{RevisionChange, Write, power};
use nodekeeper_core::slot::events::NodeEvent;
use nodekeeper_core::text;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache::Objects;
use crate::client::{Error, call};
use crate::condition::{self, NodeRef};
use crate::event;
use crate::kind::Kind;
use crate::object::Object;
use crate::revisions;

/// The object that a request writes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub kind: Kind,
    pub name: String,
}

impl Target {
    pub fn of(write: &Write, objects: &Objects) -> Self {
        let (kind, name) = match write {
            Write::Revision { rollout, number, .. } => {
                return Self {
                    kind: Kind::Revision,
                    name: objects.revision_name(rollout, *number),
                };
            }
            Write::Ledger(_) => (Kind::Ledger, ledger::NAME),
            Write::Spec { node, .. } | Write::Forget { node } => (Kind::NodeState, node.as_str()),
            Write::Cordon { node, .. }
            | Write::Taints { node, .. }
            | Write::Silent { node }
            | Write::NoCondition { node } => (Kind::Node, node.as_str()),
        };
        Self { kind, name: name.to_owned() }
    }

    /// The object's metadata as it was last read, or only its name if there was no such object.
    fn metadata(&self, objects: &Objects) -> ObjectMeta {
        let name_only = || ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        objects.version(self.kind, &self.name).cloned().unwrap_or_else(name_only)
    }
}

pub struct Request {
    pub(super) target: Target,
    /// The version that the request is made against.
    pub(super) read: ObjectMeta,
    verb: Verb,
    /// Logged once the request has succeeded.
    log_lines: Vec<String>,
    /// Posted once the request has succeeded, each for the node that it names.
    events: Vec<(String, NodeEvent)>,
}

enum Verb {
    /// Creates the object if there was none.
    Replace(Box<Object>),
    ReplaceStatus(Box<Object>),
    Patch(Value),
    SetCondition(HardwareReady),
    RemoveCondition,
    Delete,
}

impl Request {
    pub fn planned(write: Write, objects: &Objects) -> Self {
        let fleet = &objects.fleet;
        let target = Target::of(&write, objects);
        let read = target.metadata(objects);
        let version = read.resource_version.as_deref();
        let object = || Object::new(&target.kind.resource(), read.clone());
        let mut log_lines = Vec::new();
        let mut events = Vec::new();
        let verb = match write {
            Write::Ledger(ledger) => {
                log_lines = slot_changes(&fleet.ledger, &ledger);
                events = power::events::between(&fleet.ledger.power_cycles, &ledger.power_cycles);
                Verb::Replace(object().with_spec(&ledger).into())
            }
            Write::Spec { node, spec } => {
                let before = fleet.states.get(&node).map(|state| &state.spec);
                if spec.refused_drain_until().is_some()
                    && before.and_then(Spec::refused_drain_until).is_none()
                {
                    let drained = fleet.ledger.fault_drains.hosts.len();
                    log_lines.push(format!(
                        "{node} is faulty and may not drain itself in Slurm: --slurm-drain-limit is \
                         reached, with {drained} drained"
                    ));
                }
                if spec.quarantine_refused && !before.is_some_and(|spec| spec.quarantine_refused) {
                    log_lines.push(format!(
                        "{node} has quarantined itself and stays in service, because too many \
                         nodes are out already"
                    ));
                }
                if let Some(displaced) = &spec.displaced
                    && before.and_then(|spec| spec.displaced.as_ref()) != Some(displaced)
                {
                    log_lines.push(format!("{node} is displaced: {}", displaced.reason));
                }
                Verb::Replace(object().with_spec(&spec).into())
            }
            Write::Cordon { node, cordon } => {
                let before =
                    fleet.nodes.get(&node).map(|node| node.cordon.clone()).unwrap_or_default();
                Verb::Patch(before.patch_to(&cordon, version))
            }
            Write::Taints { node, taints } => {
                let list = text::join(&taints, ", ");
                log_lines.push(format!("the taints of {node} are now [{list}]"));
                Verb::Patch(taints_patch(&taints, version))
            }
            Write::Silent { .. } => Verb::SetCondition(HardwareReady::agent_silent()),
            Write::NoCondition { .. } => Verb::RemoveCondition,
            Write::Forget { .. } | Write::Revision { change: RevisionChange::Delete, .. } => {
                Verb::Delete
            }
            Write::Revision { change: RevisionChange::Create(record), .. } => {
                let owner = objects.version(Kind::Rollout, &record.revision.rollout);
                let mut created = object().with_spec(&record);
                created.metadata.owner_references =
                    owner.map(|owner| vec![revisions::owned_by(owner)]);
                Verb::Replace(created.into())
            }
            Write::Revision { change: RevisionChange::SetPromotion(promotion), .. } => Verb::Patch(
                json!({"metadata": {"resourceVersion": version}, "spec": {"promotion": promotion}}),
            ),
        };
        Self { target, read, verb, log_lines, events }
    }

    pub(super) fn status(target: Target, status: &impl Serialize, objects: &Objects) -> Self {
        let read = target.metadata(objects);
        let object = Object::new(&target.kind.resource(), read.clone()).with_status(status);
        let verb = Verb::ReplaceStatus(object.into());
        Self { target, read, verb, log_lines: Vec::new(), events: Vec::new() }
    }

    /// Returns the object's new version, or `None` after a deletion.
    pub async fn send(self, client: &Client) -> Result<Option<Object>, Error> {
        let Self { target: Target { kind, name }, read, verb, log_lines, events } = self;
        let api = kind.api(client);
        let params = PostParams::default();
        let node = NodeRef { name: &name, uid: read.uid.as_deref().unwrap_or_default() };
        let written = match verb {
            Verb::Replace(object) if read.uid.is_none() => call(api.create(&params, &object)).await,
            Verb::Replace(object) => call(api.replace(&name, &params, &object)).await,
            Verb::ReplaceStatus(object) => call(api.replace_status(&name, &params, &*object)).await,
            Verb::Patch(patch) => {
                call(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await
            }
            Verb::SetCondition(condition) => condition::write(&condition, client, node, true).await,
            Verb::RemoveCondition => condition::remove(client, node).await,
            Verb::Delete => {
                let only_if =
                    Preconditions { uid: read.uid, resource_version: read.resource_version };
                return call(api.delete(&name, &DeleteParams::default().preconditions(only_if)))
                    .await
                    .map(|_| None);
            }
        }?;
        for line in log_lines {
            tracing::info!("{line}");
        }
        // A server with older CRDs drops the power cycles, and then none has happened.
        let stored =
            || written.spec::<Ledger>().is_ok_and(|ledger| !ledger.power_cycles.is_empty());
        if !events.is_empty() && stored() {
            for (node, event) in events {
                tokio::spawn(announce(client.clone(), node, event));
            }
        }
        Ok(Some(written))
    }
}

/// Logs the Event too, since Events expire.
async fn announce(client: Client, node: String, event: NodeEvent) {
    tracing::warn!("{node}: {}", event.message);
    event::post(&client, &node, event).await;
}

/// A merge patch replaces the whole list, so the version keeps it from undoing another's change.
fn taints_patch(taints: &[Taint], version: Option<&str>) -> Value {
    let to_json = |Taint { key, value, effect, added }: &Taint| json!({"key": key, "value": value, "effect": effect, "timeAdded": added});
    let taints: Vec<_> = taints.iter().map(to_json).collect();
    json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}})
}

/// A line for the log about each slot that has ended, and each that is granted.
fn slot_changes(before: &Ledger, after: &Ledger) -> Vec<String> {
    let numbers = |slots: &[Slot]| slots.iter().map(|slot| slot.number).collect::<BTreeSet<_>>();
    let held_before = numbers(&before.slots);
    let held_after = numbers(&after.slots);
    let set_aside = numbers(&after.set_aside);
    let mut lines = Vec::new();
    for slot in before.slots.iter().filter(|slot| !held_after.contains(&slot.number)) {
        let ended =
            if set_aside.contains(&slot.number) { "is set aside from" } else { "has released" };
        lines.push(format!("{} {ended} slot {}", slot.node, slot.number));
    }
    for slot in after.slots.iter().filter(|slot| !held_before.contains(&slot.number)) {
        lines.push(format!("{} is granted slot {} for {}", slot.node, slot.number, slot.rollout));
    }
    lines
}
