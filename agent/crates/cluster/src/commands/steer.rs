//! The writes behind the commands that steer a fleet. Each returns the message for the operator.
//!
//! A command for several nodes changes none of them if one is refused.

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::Client;
use kube::api::{Patch, PatchParams};
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::command::{NODES_NAMED, Nodes};
use nodekeeper_core::model::hold::Hold;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::node_state::Spec;
use nodekeeper_core::model::quarantine::Decisions;
use nodekeeper_core::planner::Write;
use nodekeeper_core::planner::explain::resume;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::planner::protocol::edits::{self, EditError, HoldTarget, SetAside};
use nodekeeper_core::text::{first_few, join};
use serde_json::{Value, json};

use super::read::read;
use crate::cache::Objects;
use crate::client::{self, call};
use crate::controller::write::Request;
use crate::crd::HOW_TO_UPGRADE_CRDS;
use crate::kind::Kind;
use crate::object::Object;

/// How often an edit is tried. The controller may write the ledger between our read and our write.
pub(super) const LEDGER_ATTEMPTS: usize = 20;

pub async fn pause(client: &Client, rollout: &str) -> anyhow::Result<String> {
    patch_spec(client, Kind::Rollout, rollout, json!({"paused": true})).await?;
    Ok(format!("{rollout} is paused; jobs that have begun go on"))
}

pub async fn resume(client: &Client, rollout: &str) -> anyhow::Result<String> {
    patch_spec(client, Kind::Rollout, rollout, json!({"paused": false})).await?;
    // The Rollout is resumed even for a user who may not read the fleet.
    let objects = read(client).await.ok();
    Ok(match objects.and_then(|objects| resume::halt(&objects.fleet, rollout)) {
        Some(halt) => format!("{rollout} is not paused, but {halt}"),
        None => format!("{rollout} is resumed"),
    })
}

pub async fn retry(client: &Client, names: &Nodes, author: &Author) -> anyhow::Result<String> {
    let fleet = read(client).await?.fleet;
    let retries: Vec<_> = names.iter().flat_map(|name| edits::retries(&fleet, name)).collect();
    ensure!(!retries.is_empty(), "no node or Rollout named `{names}` has a failed job");
    for retry in &retries {
        let spec = json!({"retry": retry.number, "requested": requested(retry.number, author)});
        patch_spec(client, Kind::NodeState, retry.node, spec).await?;
    }
    Ok(format!("retrying on {}", join(retries.iter().map(|retry| retry.node), ", ")))
}

pub async fn abandon(client: &Client, nodes: &Nodes, author: &Author) -> anyhow::Result<String> {
    let fleet = read(client).await?.fleet;
    for (node, number) in for_each(nodes, |node| edits::abandon(&fleet, node))? {
        let spec = json!({"abandon": number, "requested": requested(number, author)});
        patch_spec(client, Kind::NodeState, node, spec).await?;
    }
    Ok(about_each(nodes.iter().map(|node| {
        format!("{node} gives up its job, and returns to service once it is verified")
    })))
}

pub async fn return_to_service(client: &Client, nodes: &Nodes) -> anyhow::Result<String> {
    let edit = |fleet: &Fleet, node: &str| {
        Ok((edits::return_to_service(fleet, node)?, format!("{node} returns to service as it is")))
    };
    edit_ledger_for_each(client, nodes, edit).await
}

pub async fn set_aside(client: &Client, nodes: &Nodes) -> anyhow::Result<String> {
    let edit = |fleet: &Fleet, node: &str| {
        let (ledger, outcome) = edits::set_aside(fleet, node)?;
        let message = match outcome {
            SetAside::Forgotten => format!("{node} was deleted, and is now forgotten"),
            SetAside::Leaving => format!(
                "{node} gives up its slot; it keeps any cordon, and counts as failed until it is back"
            ),
        };
        Ok((ledger, message))
    };
    edit_ledger_for_each(client, nodes, edit).await
}

pub async fn hold(
    client: &Client,
    nodes: Option<&Nodes>,
    until: Option<Timestamp>,
    Author { by, note }: &Author,
) -> anyhow::Result<String> {
    let names: Option<Vec<_>> = nodes.map(|nodes| nodes.iter().map(str::to_owned).collect());
    let target = names.as_deref().map_or(HoldTarget::Fleet, HoldTarget::Nodes);
    let whom = nodes.map_or("the fleet".into(), Nodes::to_string);
    let Some(until) = until else {
        edit_ledger(client, |fleet| Ok((edits::release_hold(fleet, target)?, ()))).await?;
        return Ok(format!("the hold on {whom} has ended"));
    };
    let hold =
        Hold { until, reason: note.clone().context("a hold needs a reason")?, by: by.clone() };
    edit_ledger(client, |fleet| Ok((edits::hold(fleet, target, &hold)?, ()))).await?;
    Ok(format!("{whom}: on hold {hold}; jobs that have begun go on"))
}

pub async fn quarantine(client: &Client, nodes: &Nodes, author: &Author) -> anyhow::Result<String> {
    ensure!(author.note.is_some(), "a quarantine needs a reason");
    decide(client, nodes, |fleet, node| edits::quarantine(fleet, node, author.clone())).await?;
    Ok(format!("{nodes}: quarantined until `agent fleet release`; jobs that have begun go on"))
}

pub async fn release(
    client: &Client,
    nodes: &Nodes,
    author: &Author,
    is_forced: bool,
) -> anyhow::Result<String> {
    let author = author.clone().noting_force(is_forced);
    decide(client, nodes, |fleet, node| edits::release(fleet, node, &author, is_forced)).await?;
    Ok(format!("{nodes}: released; a job that has failed must still be verified"))
}

pub async fn self_test(client: &Client, nodes: &Nodes, author: &Author) -> anyhow::Result<String> {
    let fleet = read(client).await?.fleet;
    for (node, request) in for_each(nodes, |node| edits::self_test(&fleet, node, author.clone()))? {
        let patch = json!({"selfTest": requested(request.number, author)});
        let stored = patch_spec(client, Kind::NodeState, node, patch).await?;
        ensure!(
            state_spec(node, &stored)?.self_test.is_some(),
            "the cluster's CRDs are too old for a self-test; {HOW_TO_UPGRADE_CRDS}"
        );
    }
    Ok(format!("{nodes}: asked for a self-test; follow it with `agent fleet why`"))
}

pub async fn cancel_self_test(client: &Client, nodes: &Nodes) -> anyhow::Result<String> {
    for node in nodes.iter() {
        patch_spec(client, Kind::NodeState, node, json!({"selfTest": null})).await?;
    }
    Ok(format!("{nodes}: called off; a self-test that has begun goes on"))
}

/// What `decide` makes of each node, or its first refusal.
fn for_each<T>(
    nodes: &Nodes,
    decide: impl Fn(&str) -> Result<T, EditError>,
) -> Result<Vec<(&str, T)>, EditError> {
    nodes.iter().map(|node| Ok((node, decide(node)?))).collect()
}

fn about_each(messages: impl ExactSizeIterator<Item = String>) -> String {
    first_few(messages, NODES_NAMED)
}

/// A numbered request, as a merge patch. With no reason it has a null, which removes an earlier one.
fn requested(number: u64, author: &Author) -> Value {
    json!({"number": number, "by": author.by, "note": author.note})
}

/// Writes each node's quarantine or release to its NodeState.
async fn decide(
    client: &Client,
    nodes: &Nodes,
    decision: impl Fn(&Fleet, &str) -> Result<Decisions, EditError>,
) -> anyhow::Result<()> {
    let objects = read(client).await?;
    for (node, decisions) in for_each(nodes, |node| decision(&objects.fleet, node))? {
        let stored = write_decisions(client, &objects, node, decisions).await?;
        ensure!(
            !state_spec(node, &stored)?.quarantine.is_empty(),
            "the cluster's CRDs are too old for a quarantine; {HOW_TO_UPGRADE_CRDS}"
        );
    }
    Ok(())
}

/// A Node whose agent has never run has no NodeState yet, so this may create one.
async fn write_decisions(
    client: &Client,
    objects: &Objects,
    node: &str,
    quarantine: Decisions,
) -> anyhow::Result<Object> {
    if objects.fleet.states.contains_key(node) {
        return patch_spec(client, Kind::NodeState, node, json!({"quarantine": quarantine})).await;
    }
    let spec = Spec { quarantine, ..Spec::default() }.into();
    let create = Request::planned(Write::Spec { node: node.to_owned(), spec }, objects);
    let created = create.send(client).await.with_context(|| format!("cannot change {node}"))?;
    created.with_context(|| format!("the NodeState of {node} was not created"))
}

pub(super) fn state_spec(node: &str, state: &Object) -> anyhow::Result<Spec> {
    state.spec().map_err(|cause| anyhow!("the NodeState of {node} cannot be read: {cause}"))
}

/// Makes the edits for all the nodes in one write.
async fn edit_ledger_for_each(
    client: &Client,
    nodes: &Nodes,
    edit: impl Fn(&Fleet, &str) -> Result<(Ledger, String), EditError>,
) -> anyhow::Result<String> {
    let edit_all = |fleet: &mut Fleet| {
        let mut messages = Vec::new();
        for node in nodes.iter() {
            let (ledger, message) = edit(fleet, node)?;
            fleet.ledger = ledger;
            messages.push(message);
        }
        Ok((fleet.ledger.clone(), about_each(messages.into_iter())))
    };
    edit_ledger(client, edit_all).await
}

/// Writes the ledger that `edit` returns, by compare-and-swap, and returns its other result.
async fn edit_ledger<T>(
    client: &Client,
    edit: impl Fn(&mut Fleet) -> Result<(Ledger, T), EditError>,
) -> anyhow::Result<T> {
    let mut objects = read(client).await?;
    for _ in 0..LEDGER_ATTEMPTS {
        let (ledger, outcome) = edit(&mut objects.fleet)?;
        match Request::planned(Write::Ledger(ledger.into()), &objects).send(client).await {
            Ok(_) => return Ok(outcome),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error).context("cannot write the ledger"),
        }
        // Only the ledger is read again, since it would change while a large fleet was being listed.
        let keep = |object| Some(objects.insert(Kind::Ledger, object));
        client::list(&Kind::Ledger.api(client), "", keep).await?;
    }
    bail!("the ledger keeps changing; try again")
}

/// Returns the object as it is stored afterwards.
pub(super) async fn patch_spec(
    client: &Client,
    kind: Kind,
    name: &str,
    spec: Value,
) -> anyhow::Result<Object> {
    let patch = Patch::Merge(json!({"spec": spec}));
    call(kind.api(client).patch(name, &PatchParams::default(), &patch))
        .await
        .with_context(|| format!("cannot change {name}"))
}
