//! `agent fleet logs`, `history` and `report`: what a node's own command prints, from anywhere.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Context;
use kube::Client;
use nodekeeper_cluster::commands::calls::{self, Printed};
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::model::command::{Action, Nodes};
use nodekeeper_core::model::names::Name;
use nodekeeper_core::model::node_call::{MAX_OUTPUT, NodeAction};
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::text::printable_lines;

use super::cluster::{self, Timeout};
use super::picks::{Filter, Targets};
use crate::cli::output::Output;
use crate::cli::terminal::{self, BOLD, cell, plain};
use crate::cli::value::parse;
use crate::cli::{logs, report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what the steps of a node's latest job printed
    Logs {
        #[command(flatten)]
        targets: Targets,
        /// Only this package, from its latest job
        #[arg(long, value_parser = parse::<Name>)]
        package: Option<Name>,
        /// Only this stage
        #[arg(long, value_parser = logs::stage_parser())]
        stage: Option<Stage>,
        /// Only this step, as numbered in `agent fleet history -o json`
        #[arg(long, value_name = "N")]
        step: Option<u32>,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Show a node's timeline of maintenance and faults
    History {
        #[command(flatten)]
        targets: Targets,
        /// Only this package or Rollout
        #[arg(long, value_parser = parse::<Name>)]
        name: Option<Name>,
        /// Only the last N events
        #[arg(short = 'n', long, value_name = "N")]
        last: Option<u32>,
        #[command(flatten)]
        timeout: Timeout,
    },
    /// Write what a vendor's ticket needs about one node, as an archive
    Report {
        #[arg(value_parser = parse::<Name>)]
        node: Name,
        /// Where to write it, or `-` for standard output
        #[arg(value_name = "FILE.tar.gz")]
        file: PathBuf,
        /// Leave out what identifies the machine, and people's names and reasons
        #[arg(long)]
        anonymous: bool,
        #[command(flatten)]
        timeout: Timeout,
    },
}

pub async fn main(client: &Client, command: &Command, output: Output) -> anyhow::Result<()> {
    let json = output.is_json();
    match command {
        Command::Logs { targets, package, stage, step, timeout } => {
            let stage = stage.and_then(|stage| <&str>::from(stage).to_owned().try_into().ok());
            let action = NodeAction::Logs { package: package.clone(), stage, step: *step, json };
            show(client, &targets.filter, action, *timeout, output).await
        }
        Command::History { targets, name, last, timeout } => {
            let action = NodeAction::History { name: name.clone(), last: *last, json };
            show(client, &targets.filter, action, *timeout, output).await
        }
        Command::Report { node, file, anonymous, timeout } => {
            report::check_destination(file)?;
            let action = NodeAction::Report { anonymous: *anonymous };
            let (mut answers, result) =
                ask(client, Nodes(vec![node.clone()]), action, *timeout).await?;
            result?;
            let (_, archive) =
                answers.pop().context("the answer was deleted before it was read")?;
            if report::write(file, &archive)? {
                output.say(&format!("Wrote the report of {node} to {}.", file.display()))?;
            }
            Ok(())
        }
    }
}

/// Prints the answers that there are, and then fails if a node has given none.
async fn show(
    client: &Client,
    filter: &Filter,
    action: NodeAction,
    timeout: Timeout,
    output: Output,
) -> anyhow::Result<()> {
    let nodes = filter.resolve(client).await?;
    action.check_count(nodes.0.len()).map_err(CommandError::Usage)?;
    let (answers, result) = ask(client, nodes, action, timeout).await?;
    let text = if output.is_json() {
        json(&answers, filter.is_one_name())?
    } else {
        text(&answers, filter.is_one_name())
    };
    terminal::print(&text)?;
    result
}

/// A node is not trusted to have escaped what it sends.
fn text(answers: &[(Name, Vec<u8>)], is_one_name: bool) -> String {
    let mut text = String::new();
    for (node, output) in answers {
        if !is_one_name {
            let _ = writeln!(text, "{}", cell(format!("--- {node}"), BOLD));
        }
        text += &printable_lines(&String::from_utf8_lossy(output));
    }
    text
}

fn json(answers: &[(Name, Vec<u8>)], is_one_name: bool) -> anyhow::Result<String> {
    let mut by_node = BTreeMap::<_, serde_json::Value>::new();
    for (node, output) in answers {
        let parsed = serde_json::from_slice(output);
        by_node.insert(node, parsed.with_context(|| format!("the answer of {node} is not JSON"))?);
    }
    Ok(match by_node.values().next() {
        Some(answer) if is_one_name => terminal::json(answer, true)?,
        None if is_one_name => String::new(),
        _ => terminal::json(&serde_json::json!({"nodes": by_node}), true)?,
    })
}

/// The output of each node that has answered, and the error about the others.
async fn ask(
    client: &Client,
    nodes: Nodes,
    action: NodeAction,
    timeout: Timeout,
) -> anyhow::Result<(Vec<(Name, Vec<u8>)>, anyhow::Result<()>)> {
    let call = Action::Call { nodes: nodes.clone(), action: action.clone() };
    let submitted = cluster::submit(client, call, None, timeout).await?;
    let result = submitted.finish(client).await.map(drop);
    let mut answers = Vec::new();
    for node in nodes.0 {
        let printed = match calls::collect(client, &submitted.name, &node, &action).await {
            // The command's own error says more.
            Err(_) if result.is_err() => None,
            printed => printed?,
        };
        let Some(Printed { output, is_truncated, warnings }) = printed else { continue };
        for line in warnings.lines() {
            terminal::note(&format!("{node}: {}", plain(line)));
        }
        if is_truncated {
            terminal::note(&format!(
                "warning: this is only the last {} KiB from {node}",
                MAX_OUTPUT / 1024
            ));
        }
        answers.push((node, output));
    }
    Ok((answers, result))
}
