//! `agent fleet pause`, `resume`, `retry`, `abandon`, `set-aside` and `return-to-service`

use anyhow::{Context, ensure};
use kube::Client;
use kube::api::{Patch, PatchParams};
use nodekeeper_cluster::cache::Kind;
use nodekeeper_cluster::client::call;
use nodekeeper_core::planner::protocol::edits::{self, SetAside};
use nodekeeper_core::text::join;
use serde_json::{Value, json};

use super::cluster;
use crate::cli::output::Output;

pub async fn pause(client: &Client, rollout: &str, output: Output) -> anyhow::Result<()> {
    patch_spec(client, Kind::Rollout, rollout, json!({"paused": true})).await?;
    output.say(&format!("{rollout} is paused; jobs that have begun go on"))
}

pub async fn resume(client: &Client, rollout: &str, output: Output) -> anyhow::Result<()> {
    patch_spec(client, Kind::Rollout, rollout, json!({"paused": false})).await?;
    output.say(&format!("{rollout} is resumed"))
}

pub async fn retry(client: &Client, name: &str, output: Output) -> anyhow::Result<()> {
    let fleet = cluster::read(client).await?.fleet;
    let retries = edits::retries(&fleet, name);
    ensure!(!retries.is_empty(), "no node or Rollout named `{name}` has a failed job");
    for retry in &retries {
        patch_spec(client, Kind::NodeState, retry.node, json!({"retry": retry.number})).await?;
    }
    output.say(&format!("retrying on {}", join(retries.iter().map(|retry| retry.node), ", ")))
}

pub async fn abandon(client: &Client, node: &str, output: Output) -> anyhow::Result<()> {
    let number = edits::abandon(&cluster::read(client).await?.fleet, node)?;
    patch_spec(client, Kind::NodeState, node, json!({"abandon": number})).await?;
    output.say(&format!("{node} gives up its job, and returns to service once it is verified"))
}

pub async fn return_to_service(client: &Client, node: &str, output: Output) -> anyhow::Result<()> {
    cluster::edit_ledger(client, |fleet| Ok((edits::return_to_service(fleet, node)?, ()))).await?;
    output.say(&format!("{node} returns to service as it is"))
}

pub async fn set_aside(client: &Client, node: &str, output: Output) -> anyhow::Result<()> {
    let outcome = cluster::edit_ledger(client, |fleet| edits::set_aside(fleet, node)).await?;
    output.say(&match outcome {
        SetAside::Forgotten => format!("{node} was deleted, and is now forgotten"),
        SetAside::Leaving => format!(
            "{node} gives up its slot; it keeps any cordon, and counts as failed until it is back"
        ),
    })
}

async fn patch_spec(client: &Client, kind: Kind, name: &str, spec: Value) -> anyhow::Result<()> {
    let patch = Patch::Merge(json!({"spec": spec}));
    call(kind.api(client).patch(name, &PatchParams::default(), &patch))
        .await
        .with_context(|| format!("cannot change {name}"))?;
    Ok(())
}
