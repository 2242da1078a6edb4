//! `agent fleet uninstall`

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, stream};
use kube::Client;
use serde::Serialize;

use super::read_cluster;
use crate::cli::Output;
use crate::cli::terminal::plain;
use crate::cluster::Moment;
use crate::cluster::ledger::Ledger;
use crate::fleet::controller::Request;
use crate::fleet::planner::Write;
use crate::fleet::uninstall::{self, FREEZE};
use crate::text::join;

/// Each round undoes one thing on every node, and some lose a race with a kubelet.
const ROUNDS: usize = 20;
const WRITES_AT_ONCE: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Set by `--prepare`.
    no_slots_until: Option<Moment>,
    left_cordoned: Vec<String>,
}

pub async fn main(client: &Client, only_prepare: bool, output: Output) -> anyhow::Result<()> {
    let until = Some(Moment::now().plus(FREEZE));
    let left_cordoned = freeze(client, until).await?;
    if !only_prepare {
        clean(client).await?;
        freeze(client, None).await?;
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
    for _ in 0..ROUNDS {
        let objects = read_cluster(client).await?;
        let writes = uninstall::writes(&objects.fleet);
        if writes.is_empty() {
            return Ok(());
        }
        let requests = writes.into_iter().map(|it| Request::planned(it, &objects).send(client));
        let mut results = stream::iter(requests).buffer_unordered(WRITES_AT_ONCE);
        while let Some(result) = results.next().await {
            if let Some(error) = result.err().filter(|it| !it.is_conflict() && !it.is_not_found()) {
                return Err(error).context("cannot clean up");
            }
        }
    }
    bail!("what is removed keeps coming back; stop the agents and the controller first")
}
