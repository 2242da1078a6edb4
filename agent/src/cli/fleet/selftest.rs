//! `agent fleet selftest`: asks nodes for a self-test under a slot and a drain, and waits for them.

use std::process::ExitCode;
use std::time::Duration;

use kube::Client;
use nodekeeper_cluster::client::call;
use nodekeeper_cluster::kind::Kind;
use nodekeeper_core::model::command::Action;
use nodekeeper_core::model::names::Name;
use nodekeeper_core::planner::explain::self_test::Pending;
use nodekeeper_core::selftest::result::{Outcome, Report};
use nodekeeper_core::text::{count, join};
use serde::Serialize;

use super::cluster;
use super::picks::Targets;
use super::steer::Common;
use crate::cli::output::Output;
use crate::cli::{exit, render, terminal};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    /// Return once the nodes have been asked
    #[arg(long)]
    no_wait: bool,
    /// Call off the self-tests that have not begun
    #[arg(long, conflicts_with = "no_wait")]
    cancel: bool,
    #[command(flatten)]
    common: Common,
}

/// What `-o json` prints. Its keys are a contract.
#[derive(Serialize)]
struct Results {
    result: Outcome,
    nodes: Vec<NodeResult>,
}

#[derive(Serialize)]
struct NodeResult {
    node: Name,
    #[serde(flatten)]
    report: Report,
}

pub async fn main(
    client: &Client,
    arguments: &Arguments,
    output: Output,
) -> anyhow::Result<ExitCode> {
    let nodes = match ask(client, arguments).await {
        Ok((message, _)) if arguments.no_wait || arguments.cancel => {
            output.say(&message)?;
            return Ok(ExitCode::SUCCESS);
        }
        Ok((_, pending)) => wait(client, pending).await,
        Err(error) if arguments.cancel || exit::is_bad_input(&error) => return Err(error),
        // Exit code 1 must mean that the hardware has failed.
        Err(error) => {
            terminal::note(&format!("error: {}", terminal::plain(format!("{error:#}"))));
            return Ok(exit::for_self_test(Outcome::Unknown));
        }
    };
    let result = nodes.iter().map(|node| node.report.result).min().unwrap_or(Outcome::Unknown);
    output.print(&Results { result, nodes }, |results| {
        join(results.nodes.iter().map(|node| render::self_test(&node.node, &node.report)), "\n")
    })?;
    Ok(exit::for_self_test(result))
}

/// Returns the message for the operator, and what tells each node's new result from its last one.
async fn ask(
    client: &Client,
    Arguments { targets, cancel, common, .. }: &Arguments,
) -> anyhow::Result<(String, Vec<(Name, Pending)>)> {
    let nodes = targets.resolve(client).await?;
    let fleet = cluster::read(client).await?.fleet;
    let pending = nodes.0.iter().map(|node| (node.clone(), Pending::new(&fleet, node))).collect();
    let action = Action::SelfTest { nodes, cancel: *cancel };
    let submitted = cluster::submit(client, action, common.reason.text(), common.timeout).await?;
    Ok((submitted.finish(client).await?, pending))
}

/// Reads only the NodeState of the first node that has no result yet, so a long list costs no more.
async fn wait(client: &Client, pending: Vec<(Name, Pending)>) -> Vec<NodeResult> {
    let (total, mut results) = (pending.len(), Vec::new());
    for (node, pending) in pending {
        let report = loop {
            let waits_for = match call(Kind::NodeState.api(client).get(&node)).await {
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
