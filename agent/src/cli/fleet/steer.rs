//! `agent fleet pause`, `resume`, `retry` and `set-aside`

use anyhow::{Context, bail, ensure};
use kube::Client;
use kube::api::{Patch, PatchParams};
use nodekeeper_cluster::cache::Kind;
use nodekeeper_cluster::client::{self, call};
use nodekeeper_cluster::controller::write::Request;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::node_state::JobState;
use nodekeeper_core::planner::Write;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::text::join;
use serde_json::json;

use super::read_cluster;
use crate::cli::output::Output;

/// The controller may write the ledger between our read and our write.
const TRIES: usize = 20;

async fn patch_spec(
    client: &Client,
    kind: Kind,
    name: &str,
    spec: serde_json::Value,
) -> anyhow::Result<()> {
    let patch = Patch::Merge(json!({"spec": spec}));
    call(kind.api(client).patch(name, &PatchParams::default(), &patch))
        .await
        .with_context(|| format!("cannot change {name}"))?;
    Ok(())
}

pub async fn pause(
    client: &Client,
    rollout: &str,
    paused: bool,
    output: Output,
) -> anyhow::Result<()> {
    patch_spec(client, Kind::Rollout, rollout, json!({"paused": paused})).await?;
    output.say(&format!(
        "{rollout} is {}",
        if paused { "paused; jobs that have begun go on" } else { "resumed" }
    ))
}

pub async fn retry(client: &Client, name: &str, output: Output) -> anyhow::Result<()> {
    let objects = read_cluster(client).await?;
    let is_node = objects.fleet.states.contains_key(name);
    let mut retried = Vec::new();
    for (node, state) in &objects.fleet.states {
        let failed = state.status.as_ref().and_then(|status| status.job_in(JobState::Failed));
        if failed.is_some_and(|job| name == if is_node { node } else { &job.rollout }) {
            // The time, so that it still rises after the NodeState has been made anew.
            let order = objects
                .fleet
                .now
                .0
                .as_second()
                .unsigned_abs()
                .max(state.spec.retry.map_or(0, |it| it.saturating_add(1)));
            patch_spec(client, Kind::NodeState, node, json!({"retry": order})).await?;
            retried.push(node);
        }
    }
    ensure!(!retried.is_empty(), "no node or Rollout named `{name}` has a failed job");
    output.say(&format!("retrying on {}", join(retried, ", ")))
}

/// Lets `edit` change the ledger, by compare-and-swap, and prints what it returns.
pub async fn edit_ledger(
    client: &Client,
    output: Output,
    edit: impl Fn(&Fleet, &mut Ledger) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let mut objects = read_cluster(client).await?;
    for _ in 0..TRIES {
        let mut ledger = objects.fleet.ledger.clone();
        let message = edit(&objects.fleet, &mut ledger)?;
        match Request::planned(Write::Ledger(ledger), &objects).send(client).await {
            Err(error) if error.is_conflict() => {}
            result => {
                return result
                    .context("cannot write the ledger")
                    .and_then(|_| output.say(&message));
            }
        }
        // Only the ledger again: listing a large fleet takes longer than it stays the same.
        let keep = |it| Some(objects.insert(Kind::Ledger, it));
        client::list(&Kind::Ledger.api(client), "", keep).await?;
    }
    bail!("the ledger keeps changing; try again")
}

pub async fn set_aside(client: &Client, node: &str, output: Output) -> anyhow::Result<()> {
    edit_ledger(client, output, |fleet, ledger| {
        // A Node that is gone can never be verified, so this is the only way for its record to end.
        for slots in [&mut ledger.slots, &mut ledger.set_aside] {
            slots.retain(|slot| slot.node != node || fleet.node_of(slot).is_some());
        }
        Ok(if *ledger != fleet.ledger {
            format!("{node} was deleted, and is now forgotten")
        } else if let Some(slot) = ledger.slots.iter_mut().find(|slot| slot.node == node) {
            let report = fleet.report(node, &slot.node_uid);
            ensure!(
                report.is_none_or(|(_, status)| status.claim >= slot.number),
                "{node} has not begun its job; to have it passed over, label it nodekeeper.dev/ignore=true"
            );
            slot.leaving = true;
            format!(
                "{node} gives up its slot; it keeps any cordon, and counts as failed until it is back"
            )
        } else {
            bail!("{node} holds no slot");
        })
}).await
}
