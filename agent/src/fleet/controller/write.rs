//! Makes the planner's writes, each against the version of the object that the planner read.

use futures_util::{StreamExt, stream};
use kube::api::{
    DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::runtime::watcher::Event;
use kube::{Client, Resource};
use serde_json::json;

use super::watch;
use crate::cluster::client::{Error, call};
use crate::cluster::condition::HardwareReady;
use crate::cluster::ledger::{self, Ledger, SlotLedger};
use crate::cluster::node_state::NodeState;
use crate::cluster::rollout::{Rollout, Status};
use crate::fleet::planner::Write;
use crate::fleet::read::{Kind, Objects};
use crate::fleet::taints::Taint;
use crate::health::Verdict;
use crate::text;

const WRITES_AT_ONCE: usize = 16;

pub enum Change {
    Planned(Write),
    Status(String, Status),
}

impl From<Write> for Change {
    fn from(write: Write) -> Self {
        Self::Planned(write)
    }
}

pub async fn make_all(
    client: &Client,
    objects: &Objects,
    changes: impl Iterator<Item = Change>,
) -> Vec<Result<(Kind, watch::Event), Error>> {
    stream::iter(changes)
        .map(|it| it.make(client, objects))
        .buffer_unordered(WRITES_AT_ONCE)
        .collect()
        .await
}

impl Change {
    /// Returns the result as its watch will, so that the next plan need not wait for that.
    async fn make(self, client: &Client, objects: &Objects) -> Result<(Kind, watch::Event), Error> {
        let read = |kind, name: &str| objects.version(kind, name).cloned().unwrap_or_default();
        let applied = |kind, object| Ok((kind, Ok(Event::Apply(object))));
        match self {
            Self::Planned(Write::Ledger(ledger)) => {
                let written = swap_ledger(client, objects, &ledger).await?;
                log_ledger(&objects.fleet.ledger, &ledger);
                applied(Kind::Ledger, written)
            }
            Self::Planned(Write::Spec { node, spec }) => {
                let object =
                    object::<NodeState>(read(Kind::NodeState, &node), json!({"spec": spec}));
                let written = call(Kind::NodeState.api(client).replace(
                    &node,
                    &PostParams::default(),
                    &object,
                ))
                .await?;
                let before = objects.fleet.states.get(&node).map(|state| &state.spec.displaced);
                if let Some(displaced) =
                    spec.displaced.as_ref().filter(|_| before != Some(&spec.displaced))
                {
                    tracing::info!("{node} is displaced: {}", text::printable(&displaced.reason));
                }
                applied(Kind::NodeState, written)
            }
            Self::Planned(Write::Marks { node, marks }) => {
                let before =
                    objects.fleet.nodes.get(&node).map(|it| it.marks.clone()).unwrap_or_default();
                let patch =
                    before.patch_to(&marks, read(Kind::Node, &node).resource_version.as_deref());
                applied(Kind::Node, patch_node(client, &node, patch).await?)
            }
            Self::Planned(Write::Taints { node, taints }) => {
                let taint = |it: &Taint| json!({"key": it.key, "value": it.value, "effect": it.effect, "timeAdded": it.added});
                let patch = json!({
                    "metadata": {"resourceVersion": read(Kind::Node, &node).resource_version},
                    "spec": {"taints": taints.iter().map(taint).collect::<Vec<_>>()},
                });
                let written = patch_node(client, &node, patch).await?;
                tracing::info!("the taints of {node} are now [{}]", text::join(&taints, ", "));
                applied(Kind::Node, written)
            }
            Self::Planned(Write::Silent { node }) => {
                let message = "the agent has missed three heartbeats".into();
                let silent = HardwareReady {
                    verdict: Verdict::Unknown,
                    reason: "AgentSilent".into(),
                    message,
                };
                let uid = read(Kind::Node, &node).uid.unwrap_or_default();
                applied(Kind::Node, silent.write(client, (&node, &uid), true).await?)
            }
            Self::Planned(Write::NoCondition { node }) => {
                let uid = read(Kind::Node, &node).uid.unwrap_or_default();
                applied(Kind::Node, HardwareReady::remove(client, (&node, &uid)).await?)
            }
            Self::Planned(Write::Forget { node }) => {
                let metadata = read(Kind::NodeState, &node);
                let only_if = Preconditions {
                    uid: metadata.uid.clone(),
                    resource_version: metadata.resource_version.clone(),
                };
                call(
                    Kind::NodeState
                        .api(client)
                        .delete(&node, &DeleteParams::default().preconditions(only_if)),
                )
                .await?;
                Ok((Kind::NodeState, Ok(Event::Delete(object::<NodeState>(metadata, json!({}))))))
            }
            Self::Status(name, status) => {
                let object =
                    object::<Rollout>(read(Kind::Rollout, &name), json!({"status": status}));
                let written = call(Kind::Rollout.api(client).replace_status(
                    &name,
                    &PostParams::default(),
                    &object,
                ))
                .await?;
                applied(Kind::Rollout, written)
            }
        }
    }
}

async fn patch_node(
    client: &Client,
    name: &str,
    patch: serde_json::Value,
) -> Result<DynamicObject, Error> {
    call(Kind::Node.api(client).patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
}

/// Fails with a conflict unless the ledger is still as `objects` has it.
pub async fn swap_ledger(
    client: &Client,
    objects: &Objects,
    ledger: &Ledger,
) -> Result<DynamicObject, Error> {
    let (api, params) = (Kind::Ledger.api(client), PostParams::default());
    let with = |metadata| object::<SlotLedger>(metadata, json!({"spec": ledger}));
    if let Some(read) = objects.version(Kind::Ledger, ledger::NAME) {
        call(api.replace(ledger::NAME, &params, &with(read.clone()))).await
    } else {
        let metadata = ObjectMeta { name: Some(ledger::NAME.into()), ..ObjectMeta::default() };
        call(api.create(&params, &with(metadata))).await
    }
}

fn object<K: Resource<DynamicType = ()>>(
    metadata: ObjectMeta,
    data: serde_json::Value,
) -> DynamicObject {
    DynamicObject { types: Some(kube::api::TypeMeta::resource::<K>()), metadata, data }
}

fn log_ledger(before: &Ledger, after: &Ledger) {
    let has = |slots: &[ledger::Slot], number| slots.iter().any(|slot| slot.number == number);
    for slot in before.slots.iter().filter(|slot| !has(&after.slots, slot.number)) {
        let fate =
            if has(&after.set_aside, slot.number) { "is set aside from" } else { "has released" };
        tracing::info!("{} {fate} slot {}", slot.node, slot.number);
    }
    for slot in after.slots.iter().filter(|slot| !has(&before.slots, slot.number)) {
        tracing::info!(
            "{} is granted slot {} for {}",
            slot.node,
            slot.number,
            text::printable(&slot.rollout)
        );
    }
}
