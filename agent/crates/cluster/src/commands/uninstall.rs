//! Removes our conditions, taints and cordons, while the ledger is frozen so that no job starts.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, stream};
use kube::Client;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::Write;
use nodekeeper_core::planner::protocol::uninstall::{self, FREEZE};
use nodekeeper_core::text::join;
use serde::Serialize;

use super::read::read;
use super::steer::LEDGER_ATTEMPTS;
use crate::client::Error;
use crate::clock;
use crate::controller::write::Request;

/// Each round undoes one thing on every node, and some writes lose a race with a kubelet.
const ROUNDS: usize = 20;
/// An agent that is still running makes its NodeState again within this time.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(2);
const WRITES_AT_ONCE: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Set by `--prepare`.
    pub no_slots_until: Option<Moment>,
    pub left_cordoned: Vec<String>,
}

/// Refuses if a job is under way, and otherwise keeps any from starting for a while.
pub async fn prepare(client: &Client) -> anyhow::Result<Report> {
    let until = Some(clock::now().plus(FREEZE));
    let left_cordoned = freeze(client, until).await?;
    Ok(Report { no_slots_until: until, left_cordoned })
}

pub async fn uninstall(client: &Client) -> anyhow::Result<Report> {
    let left_cordoned = freeze(client, Some(clock::now().plus(FREEZE))).await?;
    // The freeze is lifted even if the clean-up fails.
    let cleaned = clean(client).await;
    freeze(client, None).await?;
    cleaned?;
    Ok(Report { no_slots_until: None, left_cordoned })
}

/// Checks that no job is under way, and sets the ledger's freeze. The compare-and-swap makes sure that
/// no slot was granted in between. Returns the nodes that must stay cordoned.
async fn freeze(client: &Client, until: Option<Moment>) -> anyhow::Result<Vec<String>> {
    for _ in 0..LEDGER_ATTEMPTS {
        let objects = read(client).await?;
        let fleet = &objects.fleet;
        let busy = uninstall::busy_nodes(fleet);
        ensure!(
            busy.is_empty(),
            "a job is under way on {}. Pause its Rollout and let it end, or run `agent fleet set-aside NODE`",
            join(busy, ", ")
        );
        let ledger = Ledger { frozen_until: until, ..fleet.ledger.clone() };
        match Request::planned(Write::Ledger(ledger.into()), &objects).send(client).await {
            Err(error) if error.is_conflict() => continue,
            result => result.context("cannot write the ledger")?,
        };
        return Ok(uninstall::left_cordoned(fleet));
    }
    bail!("the ledger keeps changing; try again")
}

async fn clean(client: &Client) -> anyhow::Result<()> {
    // A write that is refused is not tried again, and does not keep the rest from being made.
    let mut refused = Vec::<(Write, Error)>::new();
    for _ in 0..ROUNDS {
        let objects = read(client).await?;
        let mut writes = uninstall::writes(&objects.fleet);
        writes.retain(|write| refused.iter().all(|(failed, _)| failed != write));
        if writes.is_empty() {
            break;
        }
        let objects = &objects;
        let make = |write: Write| async move {
            let error = Request::planned(write.clone(), objects).send(client).await.err()?;
            (!error.is_conflict() && !error.is_not_found()).then_some((write, error))
        };
        let failures = stream::iter(writes).map(make).buffer_unordered(WRITES_AT_ONCE);
        refused.extend(failures.collect::<Vec<_>>().await.into_iter().flatten());
    }
    if let Some((_, error)) = refused.pop() {
        return Err(error).context("cannot clean up");
    }
    tokio::time::sleep(TIME_TO_COME_BACK).await;
    let is_clean = uninstall::writes(&read(client).await?.fleet).is_empty();
    ensure!(is_clean, "what is removed comes back; stop the agents and the controller first");
    Ok(())
}
