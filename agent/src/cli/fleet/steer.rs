//! `agent fleet pause`, `resume`, `retry`, `abandon`, `set-aside` and `return-to-service`

use anyhow::ensure;
use kube::Client;
use nodekeeper_cluster::cache::Kind;
use nodekeeper_core::model::author::Author;
use nodekeeper_core::planner::protocol::edits::{self, SetAside};
use nodekeeper_core::text::join;
use serde_json::{Value, json};

use super::cluster::{self, patch_spec};
use crate::cli::author::Reason;
use crate::cli::output::Output;

pub async fn pause(client: &Client, rollout: &str, output: Output) -> anyhow::Result<()> {
    patch_spec(client, Kind::Rollout, rollout, json!({"paused": true})).await?;
    output.say(&format!("{rollout} is paused; jobs that have begun go on"))
}

pub async fn resume(client: &Client, rollout: &str, output: Output) -> anyhow::Result<()> {
    patch_spec(client, Kind::Rollout, rollout, json!({"paused": false})).await?;
    output.say(&format!("{rollout} is resumed"))
}

pub async fn retry(
    client: &Client,
    name: &str,
    reason: &Reason,
    output: Output,
) -> anyhow::Result<()> {
    let fleet = cluster::read(client).await?.fleet;
    let retries = edits::retries(&fleet, name);
    ensure!(!retries.is_empty(), "no node or Rollout named `{name}` has a failed job");
    let author = reason.given_by(cluster::user(client).await);
    for retry in &retries {
        let spec = json!({"retry": retry.number, "requested": requested(retry.number, &author)});
        patch_spec(client, Kind::NodeState, retry.node, spec).await?;
    }
    output.say(&format!("retrying on {}", join(retries.iter().map(|retry| retry.node), ", ")))
}

pub async fn abandon(
    client: &Client,
    node: &str,
    reason: &Reason,
    output: Output,
) -> anyhow::Result<()> {
    let number = edits::abandon(&cluster::read(client).await?.fleet, node)?;
    let author = reason.given_by(cluster::user(client).await);
    let spec = json!({"abandon": number, "requested": requested(number, &author)});
    patch_spec(client, Kind::NodeState, node, spec).await?;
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

/// The patch of `spec.requested`. With no reason it has a null, which removes an earlier one.
fn requested(number: u64, author: &Author) -> Value {
    json!({"number": number, "by": author.by, "note": author.note})
}
