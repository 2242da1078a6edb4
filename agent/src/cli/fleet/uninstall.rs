//! `agent fleet uninstall`

use std::fmt::Write as _;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, stream};
use kube::Client;
use nodekeeper_cluster::client::Error;
use nodekeeper_cluster::clock;
use nodekeeper_cluster::controller::write::Request;
use nodekeeper_core::model::command::Action;
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::Write;
use nodekeeper_core::planner::protocol::uninstall::{self, FREEZE};
use nodekeeper_core::text::join;
use serde::Serialize;

use super::cluster::{self, LEDGER_ATTEMPTS, Timeout};
use crate::cli::author::Reason;
use crate::cli::output::Output;
use crate::cli::terminal::plain;

/// Each round undoes one thing on every node, and some writes lose a race with a kubelet.
const ROUNDS: usize = 20;
/// An agent that is still running makes its NodeState again within this time.
const TIME_TO_COME_BACK: Duration = Duration::from_secs(2);
const WRITES_AT_ONCE: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Set by `--prepare`.
    no_slots_until: Option<Moment>,
    left_cordoned: Vec<String>,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Before stopping them: only refuse if a job is under way, and let none start for 10m
    #[arg(long)]
    prepare: bool,
    #[command(flatten)]
    reason: Reason,
}

pub async fn main(client: &Client, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let action = Action::Uninstall { prepare: arguments.prepare };
    let submitted =
        cluster::submit(client, action, arguments.reason.text(), Timeout::UNUSED).await?;
    let report = if arguments.prepare { prepare(client).await } else { uninstall(client).await };
    submitted.record_result(client, report.as_ref().map(text)).await;
    output.print(&report?, text)
}

/// Refuses if a job is under way, and otherwise keeps any from starting for a while.
async fn prepare(client: &Client) -> anyhow::Result<Report> {
    let until = Some(clock::now().plus(FREEZE));
    let left_cordoned = freeze(client, until).await?;
    Ok(Report { no_slots_until: until, left_cordoned })
}

async fn uninstall(client: &Client) -> anyhow::Result<Report> {
    let left_cordoned = freeze(client, Some(clock::now().plus(FREEZE))).await?;
    // The freeze is lifted even if the clean-up fails.
    let cleaned = clean(client).await;
    freeze(client, None).await?;
    cleaned?;
    Ok(Report { no_slots_until: None, left_cordoned })
}

fn text(report: &Report) -> String {
    let mut text = match report.no_slots_until {
        Some(until) => format!("no job is under way, and none will start before {until}\n"),
        None => "nodekeeper's conditions, taints and cordons are removed\n".into(),
    };
    for node in report.left_cordoned.iter().map(plain) {
        let _ = writeln!(
            text,
            "{node} was never verified or is quarantined, so it stays cordoned until `kubectl uncordon {node}`"
        );
    }
    text
}

/// Checks that no job is under way, and sets the ledger's freeze. The compare-and-swap makes sure that
/// no slot was granted in between. Returns the nodes that must stay cordoned.
async fn freeze(client: &Client, until: Option<Moment>) -> anyhow::Result<Vec<String>> {
    for _ in 0..LEDGER_ATTEMPTS {
        let objects = cluster::read(client).await?;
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
        let objects = cluster::read(client).await?;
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
    let is_clean = uninstall::writes(&cluster::read(client).await?.fleet).is_empty();
    ensure!(is_clean, "what is removed comes back; stop the agents and the controller first");
    Ok(())
}
