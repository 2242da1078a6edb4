//! `agent fleet selftest`: asks nodes for a self-test under a slot and a drain, and waits for them.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use kube::Client;
use nodekeeper_cluster::cache::Kind;
use nodekeeper_cluster::client::call;
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::node_state::Spec;
use nodekeeper_core::planner::explain::self_test::Pending;
use nodekeeper_core::planner::protocol::edits;
use nodekeeper_core::selftest::result::{Outcome, Report};
use nodekeeper_core::text::{count, first_few, join};
use serde::Serialize;
use serde_json::json;

use super::cluster;
use crate::cli::author::Reason;
use crate::cli::output::Output;
use crate::cli::{exit, render, terminal};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const NODES_NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<String>,
    /// Return once the nodes have been asked
    #[arg(long)]
    no_wait: bool,
    /// Call off the self-tests that have not begun
    #[arg(long, conflicts_with = "no_wait")]
    cancel: bool,
    #[command(flatten)]
    reason: Reason,
}

/// What `-o json` prints. Its keys are a contract.
#[derive(Serialize)]
struct Results<'a> {
    result: Outcome,
    nodes: Vec<NodeResult<'a>>,
}

#[derive(Serialize)]
struct NodeResult<'a> {
    node: &'a str,
    #[serde(flatten)]
    report: Report,
}

pub async fn main(
    client: &Client,
    arguments: &Arguments,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let whom = first_few(arguments.nodes.iter(), NODES_NAMED);
    if arguments.cancel {
        for node in &arguments.nodes {
            cluster::patch_spec(client, Kind::NodeState, node, json!({"selfTest": null})).await?;
        }
        output.say(&format!("{whom}: called off; a self-test that has begun goes on"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let nodes = match ask(client, arguments).await {
        Ok(_) if arguments.no_wait => {
            output
                .say(&format!("{whom}: asked for a self-test; follow it with `agent fleet why`"))?;
            return Ok(ExitCode::SUCCESS);
        }
        Ok(pending) => wait(client, pending).await,
        // Exit code 1 must mean that the hardware has failed.
        Err(error) => {
            terminal::note(&format!("error: {}", terminal::plain(format!("{error:#}"))));
            return Ok(exit::for_self_test(Outcome::Unknown));
        }
    };
    let result = nodes.iter().map(|node| node.report.result).min().unwrap_or(Outcome::Unknown);
    output.print(&Results { result, nodes }, |results| {
        join(results.nodes.iter().map(|node| render::self_test(node.node, &node.report)), "\n")
    })?;
    Ok(exit::for_self_test(result))
}

/// If one node is refused, none is asked.
async fn ask<'a>(
    client: &Client,
    arguments: &'a Arguments,
) -> anyhow::Result<Vec<(&'a str, Pending)>> {
    let author = arguments.reason.given_by(cluster::user(client).await);
    let fleet = cluster::read(client).await?.fleet;
    let requests: Result<Vec<_>, _> =
        arguments.nodes.iter().map(|node| edits::self_test(&fleet, node, author.clone())).collect();
    let mut pending = Vec::new();
    for (node, request) in arguments.nodes.iter().zip(requests?) {
        // A merge patch would keep the note of an earlier request, unless this one's is null.
        let Author { by, note } = request.author;
        let patch = json!({"selfTest": {"number": request.number, "by": by, "note": note}});
        let stored = cluster::patch_spec(client, Kind::NodeState, node, patch).await?;
        let spec: Spec = stored
            .spec()
            .map_err(|cause| anyhow!("the NodeState of {node} cannot be read: {cause}"))?;
        ensure!(
            spec.self_test.is_some(),
            "the cluster's CRDs are too old for a self-test; upgrade the chart, or run `agent crds | kubectl apply -f -`"
        );
        pending.push((node.as_str(), Pending::new(&fleet, node, request.number)));
    }
    Ok(pending)
}

/// Reads only the NodeState of the first node that has no result yet, so a long list costs no more.
async fn wait<'a>(client: &Client, pending: Vec<(&'a str, Pending)>) -> Vec<NodeResult<'a>> {
    let (total, mut results) = (pending.len(), Vec::new());
    for (node, pending) in pending {
        let report = loop {
            let waits_for = match call(Kind::NodeState.api(client).get(node)).await {
                Ok(object) => match pending
                    .answer(&object.spec().unwrap_or_default(), object.readable_status().0)
                {
                    Ok(report) => break report,
                    Err(reason) => reason,
                },
                Err(error) if error.is_not_found() => {
                    break Report::not_run("its NodeState was deleted");
                }
                Err(error) => format!("the API server to answer: {error}"),
            };
            let done = format!("{} of {}", results.len(), count(total, "node"));
            terminal::show_progress(&format!("[{done}] {node} is waiting for {waits_for}"));
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        results.push(NodeResult { node, report });
    }
    terminal::show_progress("");
    results
}
