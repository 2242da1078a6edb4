//! Turns the planner's writes into requests, each against the version of the object that it read.

use std::collections::BTreeSet;

use kube::Client;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use nodekeeper_core::model::condition::HardwareReady;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::model::ledger::{self, Ledger, Slot};
use nodekeeper_core::planner::Write;
use nodekeeper_core::planner::taints::Taint;
use nodekeeper_core::text;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache::{Kind, Objects};
use crate::client::{Error, call};
use crate::condition;
use crate::object::Object;

pub type Target = (Kind, String);

pub struct Request {
    pub target: Target,
    /// Only the name, if there was no such object.
    pub read: ObjectMeta,
    verb: Verb,
    /// Logged once it has worked.
    news: Vec<String>,
}

enum Verb {
    Replace(Box<Object>),
    ReplaceStatus(Box<Object>),
    Patch(Value),
    Condition(Option<HardwareReady>),
    Delete,
}

pub fn target_of(write: &Write) -> Target {
    match write {
        Write::Ledger(_) => (Kind::Ledger, ledger::NAME.into()),
        Write::Spec { node, .. } | Write::Forget { node } => (Kind::NodeState, node.clone()),
        Write::Cordon { node, .. }
        | Write::Taints { node, .. }
        | Write::Silent { node }
        | Write::NoCondition { node } => (Kind::Node, node.clone()),
    }
}

fn read(objects: &Objects, (kind, name): &Target) -> ObjectMeta {
    let named = || ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
    objects.version(*kind, name).cloned().unwrap_or_else(named)
}

impl Request {
    pub fn planned(write: Write, objects: &Objects) -> Self {
        let (fleet, target) = (&objects.fleet, target_of(&write));
        let read = read(objects, &target);
        let object = || Object::new(&target.0.resource(), read.clone());
        let (verb, news) = match write {
            Write::Ledger(ledger) => (
                Verb::Replace(object().with_spec(&ledger).into()),
                ledger_news(&fleet.ledger, &ledger),
            ),
            Write::Spec { node, spec } => {
                let before = fleet.states.get(&node).map(|state| &state.spec.displaced);
                let displaced = spec.displaced.iter().filter(|_| before != Some(&spec.displaced));
                let news =
                    displaced.map(|it| format!("{node} is displaced: {}", it.reason)).collect();
                (Verb::Replace(object().with_spec(&spec).into()), news)
            }
            Write::Cordon { node, cordon } => {
                let before = fleet.nodes.get(&node).map(|it| it.cordon.clone()).unwrap_or_default();
                (
                    Verb::Patch(before.patch_to(&cordon, read.resource_version.as_deref())),
                    Vec::new(),
                )
            }
            Write::Taints { node, taints } => {
                let taint = |it: &Taint| json!({"key": it.key, "value": it.value, "effect": it.effect, "timeAdded": it.added});
                let patch = json!({
                    "metadata": {"resourceVersion": read.resource_version},
                    "spec": {"taints": taints.iter().map(taint).collect::<Vec<_>>()},
                });
                (
                    Verb::Patch(patch),
                    vec![format!("the taints of {node} are now [{}]", text::join(&taints, ", "))],
                )
            }
            Write::Silent { .. } => {
                let (reason, message) =
                    ("AgentSilent".into(), "the agent has missed three heartbeats".into());
                (
                    Verb::Condition(Some(HardwareReady {
                        verdict: Verdict::Unknown,
                        reason,
                        message,
                    })),
                    Vec::new(),
                )
            }
            Write::NoCondition { .. } => (Verb::Condition(None), Vec::new()),
            Write::Forget { .. } => (Verb::Delete, Vec::new()),
        };
        Self { target, read, verb, news }
    }

    pub fn status(kind: Kind, name: &str, status: &impl Serialize, objects: &Objects) -> Self {
        let target = (kind, name.to_owned());
        let read = read(objects, &target);
        let object = Object::new(&kind.resource(), read.clone()).with_status(status);
        Self { target, read, verb: Verb::ReplaceStatus(object.into()), news: Vec::new() }
    }

    /// Returns the new version, unless this was a deletion.
    pub async fn send(self, client: &Client) -> Result<Option<Object>, Error> {
        let Self { target: (kind, name), read, verb, news } = self;
        let (api, params) = (kind.api(client), PostParams::default());
        let node = (name.as_str(), read.uid.as_deref().unwrap_or_default());
        let written = match verb {
            Verb::Replace(object) if read.uid.is_none() => call(api.create(&params, &object)).await,
            Verb::Replace(object) => call(api.replace(&name, &params, &object)).await,
            Verb::ReplaceStatus(object) => call(api.replace_status(&name, &params, &*object)).await,
            Verb::Patch(patch) => {
                call(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await
            }
            Verb::Condition(Some(condition)) => {
                condition::write(&condition, client, node, true).await
            }
            Verb::Condition(None) => condition::remove(client, node).await,
            Verb::Delete => {
                let only_if =
                    Preconditions { uid: read.uid, resource_version: read.resource_version };
                return call(api.delete(&name, &DeleteParams::default().preconditions(only_if)))
                    .await
                    .map(|_| None);
            }
        }?;
        for line in news {
            tracing::info!("{line}");
        }
        Ok(Some(written))
    }
}

fn ledger_news(before: &Ledger, after: &Ledger) -> Vec<String> {
    let numbers = |slots: &[Slot]| slots.iter().map(|slot| slot.number).collect::<BTreeSet<_>>();
    let (held, holding, aside) =
        (numbers(&before.slots), numbers(&after.slots), numbers(&after.set_aside));
    let ended = before.slots.iter().filter(|slot| !holding.contains(&slot.number)).map(|slot| {
        let fate = if aside.contains(&slot.number) { "is set aside from" } else { "has released" };
        format!("{} {fate} slot {}", slot.node, slot.number)
    });
    let granted = after.slots.iter().filter(|slot| !held.contains(&slot.number));
    ended
        .chain(
            granted
                .map(|it| format!("{} is granted slot {} for {}", it.node, it.number, it.rollout)),
        )
        .collect()
}
