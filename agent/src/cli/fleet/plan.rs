//! `agent fleet plan`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use kube::Client;
use nodekeeper_cluster::drain::dry_run::blocked_nodes;
use nodekeeper_core::model::command::NODES_NAMED;
use nodekeeper_core::planner::explain::dry_run::{self, DryRun, Estimate, NodeWork};
use nodekeeper_core::planner::manifest::Manifest;
use nodekeeper_core::planner::validated::ValidRollout;
use nodekeeper_core::text::{brief, count, first_few, join};
use serde::Serialize;

use super::cluster;
use crate::cli::output::Output;
use crate::cli::terminal::{self, BOLD, BUSY, Cell, DIM, GOOD, WARY, cell, plain, table};

const BATCHES_SHOWN: usize = 8;

#[derive(Serialize)]
struct Report {
    rollouts: Vec<DryRun>,
}

pub async fn main(client: &Client, manifest: Manifest, output: Output) -> anyhow::Result<()> {
    let mut objects = cluster::read(client).await?;
    let earlier = objects.fleet.rollouts.clone();
    for budget in manifest.budgets {
        objects.set_budget(budget);
    }
    for rollout in &manifest.rollouts {
        objects.insert_unapplied(rollout.clone());
    }
    let mut rollouts = Vec::new();
    // The Fleet's copy of each Rollout knows its earlier revisions.
    for rollout in manifest.rollouts.iter().filter_map(|given| objects.fleet.rollout(given.name()))
    {
        let work = dry_run::work_by_node(&objects.fleet, rollout, &earlier);
        let undrainable = undrainable(client, rollout, &work).await;
        rollouts.push(dry_run::report(&objects.fleet, rollout, &work, &undrainable));
    }
    output.print(&Report { rollouts }, |report| join(report.rollouts.iter().map(text), "\n"))
}

/// What would hold up the drain, by node. If the pods cannot be listed, the plan goes on without it.
async fn undrainable(
    client: &Client,
    rollout: &ValidRollout,
    work: &BTreeMap<&str, NodeWork>,
) -> BTreeMap<String, String> {
    if !work.values().any(|work| work.drains) {
        return BTreeMap::new();
    }
    let is_drained = |node: &str| work.get(node).is_some_and(|work| work.drains);
    blocked_nodes(client, &rollout.spec.drain, is_drained).await.unwrap_or_else(|error| {
        terminal::note(&format!("note: what would hold up a drain is not known: {}", plain(error)));
        BTreeMap::new()
    })
}

fn text(dry_run: &DryRun) -> String {
    let selected = count(dry_run.selected, "node");
    let mut text = format!("{} selects {selected}\n", cell(&dry_run.rollout, BOLD));
    text += &table("  ", group_rows(dry_run));
    if let Some(cause) = &dry_run.stopped {
        let _ = writeln!(text, "\n  {}", cell(format!("Nothing starts yet: {cause}."), WARY));
    }
    for warning in &dry_run.warnings {
        let _ = writeln!(text, "\n  {}", cell(warning, WARY));
    }
    if dry_run.changes.is_empty() {
        return text + "\n  No node would change.\n";
    }
    format!(
        "{text}\n{}\n  {} in all. {}\n",
        table("  ", batch_rows(dry_run)),
        count(dry_run.reboots, "reboot"),
        plain(describe_estimate(dry_run.estimate.as_ref()))
    )
}

fn row(title: Cell, nodes: &[String], detail: &str) -> Vec<Cell> {
    vec![title, plain(nodes.len()), plain(first_few(nodes.iter(), NODES_NAMED)), plain(detail)]
}

fn group_rows(dry_run: &DryRun) -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    for changed in &dry_run.changes {
        rows.push(row(cell("change", BUSY), &changed.nodes, &describe_work(&changed.work)));
    }
    for blocked in &dry_run.blocked {
        rows.push(row(cell("blocked", WARY), &blocked.nodes, &blocked.cause));
    }
    if !dry_run.done.is_empty() {
        rows.push(row(cell("done", GOOD), &dry_run.done, ""));
    }
    if !dry_run.ignored.is_empty() {
        rows.push(row(cell("ignored", DIM), &dry_run.ignored, ""));
    }
    rows
}

fn batch_rows(dry_run: &DryRun) -> Vec<Vec<Cell>> {
    let mut rows = Vec::new();
    if !dry_run.under_way.is_empty() {
        rows.push(row(cell("now", DIM), &dry_run.under_way, ""));
    }
    let (shown, rest) = dry_run.batches.split_at(dry_run.batches.len().min(BATCHES_SHOWN));
    for (number, nodes) in (1..).zip(shown) {
        rows.push(row(cell(format!("batch {number}"), DIM), nodes, ""));
    }
    if let Some(largest) = rest.iter().map(Vec::len).max() {
        let nodes: usize = rest.iter().map(Vec::len).sum();
        let batches = format!("in {} more, of up to {}", rest.len(), count(largest, "node"));
        rows.push(vec![cell("then", DIM), plain(nodes), plain(batches)]);
    }
    rows
}

fn describe_work(work: &NodeWork) -> String {
    let packages = if work.packages.is_empty() {
        "take over its packages as they are".into()
    } else {
        join(&work.packages, ", ")
    };
    let drain = if work.drains { "drain" } else { "no drain" };
    format!("{packages}; {drain}, {} each", count(work.reboots_per_node, "reboot"))
}

fn describe_estimate(estimate: Option<&Estimate>) -> String {
    let Some(estimate) = estimate else {
        return "No job like this has been timed, so there is no estimate.".into();
    };
    format!(
        "About {} and {:.1} GPU-hours, at {} a node ({} of {}).",
        brief(Duration::from_secs(estimate.seconds)),
        estimate.gpu_hours,
        brief(Duration::from_secs(estimate.seconds_per_node)),
        count(estimate.from_jobs, "job"),
        estimate.from_rollout
    )
}
