//! `agent fleet uninstall`

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, stream};
use kube::Client;
use nodekeeper_cluster::client::Error;
use nodekeeper_cluster::clock;
use nodekeeper_cluster::controller::write::Request;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::Write;
use nodekeeper_core::planner::uninstall::{self, FREEZE};
use nodekeeper_core::text::join;
use serde::Serialize;

use super::read_cluster;
use crate::cli::output::Output;
use crate::cli::terminal::plain;

/// Each round undoes one thing on every node, and some lose a race with a kubelet.
const ROUNDS: usize = 20;
/// An agent that is still running makes its NodeState again within this.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(2);
const WRITES_AT_ONCE: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Set by `--prepare`.
    no_slots_until: Option<Moment>,
    left_cordoned: Vec<String>,
}

pub async fn main(client: &Client, only_prepare: bool, output: Output) -> anyhow::Result<()> {
    let until = Some(clock::now().plus(FREEZE));
    let left_cordoned = freeze(client, until).await?;
    if !only_prepare {
        let cleaned = clean(client).await;
        freeze(client, None).await?;
        cleaned?;
    }
    let report = Report { no_slots_until: until.filter(|_| only_prepare), left_cordoned };
    output.print(&report, |report| {
        let done = match report.no_slots_until {
            Some(until) => format!("no job is under way, and none will start before {until}"),
            None => "nodekeeper's conditions, taints and cordons are removed".into(),
        };
        let left = report.left_cordoned.iter().map(|node| {
            format!(
                "{node} was never verified, so it stays cordoned until `kubectl uncordon {node}`"
            )
        });
        [done].into_iter().chain(left).map(|line| plain(line).to_string() + "\n").collect()
    })
}

/// The compare-and-swap makes sure that no slot was granted after the check. Returns the nodes that
/// must stay cordoned.
async fn freeze(client: &Client, until: Option<Moment>) -> anyhow::Result<Vec<String>> {
    for _ in 0..ROUNDS {
        let objects = read_cluster(client).await?;
        let fleet = &objects.fleet;
        let busy = uninstall::busy_nodes(fleet);
        ensure!(
            busy.is_empty(),
            "a job is under way on {}. Pause its Rollout and let it end, or run `agent fleet set-aside NODE`",
            join(busy, ", ")
        );
        let ledger = Ledger { frozen_until: until, ..fleet.ledger.clone() };
        match Request::planned(Write::Ledger(ledger), &objects).send(client).await {
            Err(error) if error.is_conflict() => continue,
            result => result.context("cannot write the ledger")?,
        };
        let stays = fleet.nodes.iter().filter(|(name, node)| {
            uninstall::is_unverified(fleet, name, node)
                && node.marks != node.marks.released()
                && node.marks.unschedulable
        });
        return Ok(stays.map(|(name, _)| name.clone()).collect());
    }
    bail!("the ledger keeps changing; try again")
}

async fn clean(client: &Client) -> anyhow::Result<()> {
    // A write that is refused is not tried again, and does not keep the rest from being made.
    let mut refused = Vec::<(Write, Error)>::new();
    for _ in 0..ROUNDS {
        let objects = read_cluster(client).await?;
        let mut writes = uninstall::writes(&objects.fleet);
        writes.retain(|write| refused.iter().all(|(it, _)| it != write));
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
    let is_clean = uninstall::writes(&read_cluster(client).await?.fleet).is_empty();
    ensure!(is_clean, "what is removed comes back; stop the agents and the controller first");
    Ok(())
}
