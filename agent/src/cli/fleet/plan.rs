//! `agent fleet plan`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use kube::Client;
use nodekeeper_cluster::drain::foresee;
use nodekeeper_core::planner::manifest::Manifest;
use nodekeeper_core::planner::outlook::{self, Changing, Estimate, Outlook};
use nodekeeper_core::text::{brief, count, first_few, join};
use serde::Serialize;

use super::read_cluster;
use crate::cli::output::Output;
use crate::cli::terminal::{self, BOLD, BUSY, DIM, GOOD, WARY, cell, plain, table};

const NODES_NAMED: usize = 5;
const BATCHES_SHOWN: usize = 8;

#[derive(Serialize)]
struct Report {
    rollouts: Vec<Outlook>,
}

pub async fn main(client: &Client, manifest: Manifest, output: Output) -> anyhow::Result<()> {
    let mut objects = read_cluster(client).await?;
    let earlier = objects.fleet.rollouts.clone();
    for rule in manifest.budgets {
        objects.set_rule(rule);
    }
    for policy in &manifest.rollouts {
        objects.suppose(policy.clone());
    }
    let mut rollouts = Vec::new();
    for policy in &manifest.rollouts {
        let work = outlook::work(&objects.fleet, policy, &earlier);
        let mut undrainable = BTreeMap::new();
        if work.values().any(|it| it.drains) {
            let is_drained = |node: &str| work.get(node).is_some_and(|it| it.drains);
            match foresee::obstacles(client, &policy.spec.drain, is_drained).await {
                Ok(found) => undrainable = found,
                Err(error) => terminal::note(
                    &plain(format!("note: what would hold up a drain is not known: {error}"))
                        .to_string(),
                ),
            }
        }
        rollouts.push(outlook::of(&objects.fleet, policy, &work, &undrainable));
    }
    output.print(&Report { rollouts }, |report| join(report.rollouts.iter().map(render), "\n"))
}

fn render(outlook: &Outlook) -> String {
    let group = |title, style, nodes: &[String], detail: String| {
        vec![
            cell(title, style),
            plain(nodes.len()),
            plain(first_few(nodes.iter(), NODES_NAMED)),
            plain(detail),
        ]
    };
    let changes = outlook.changes.iter().map(|it| group("change", BUSY, &it.nodes, describe(it)));
    let blocked =
        outlook.blocked.iter().map(|it| group("blocked", WARY, &it.nodes, it.cause.clone()));
    let settled = [("done", GOOD, &outlook.done), ("ignored", DIM, &outlook.ignored)];
    let settled = settled
        .into_iter()
        .filter(|(.., it)| !it.is_empty())
        .map(|(title, style, it)| group(title, style, it, String::new()));
    let mut text =
        format!("{} selects {}\n", cell(&outlook.rollout, BOLD), count(outlook.selected, "node"));
    text += &table("  ", changes.chain(blocked).chain(settled));
    let stopped = outlook.stopped.iter().map(|cause| format!("Nothing starts while {cause}."));
    for warning in stopped.chain(outlook.warnings.iter().cloned()) {
        let _ = writeln!(text, "\n  {}", cell(warning, WARY));
    }
    if outlook.changes.is_empty() {
        return text + "\n  No node would change.\n";
    }
    let now = (!outlook.under_way.is_empty()).then(|| ("now".to_owned(), &outlook.under_way));
    let numbered =
        (1..).zip(&outlook.batches).map(|(number, nodes)| (format!("batch {number}"), nodes));
    let row = |(title, nodes): (String, &Vec<String>)| {
        vec![cell(title, DIM), plain(nodes.len()), plain(first_few(nodes.iter(), NODES_NAMED))]
    };
    let rest = outlook.batches.get(BATCHES_SHOWN..).filter(|it| !it.is_empty()).map(|rest| {
        let largest = rest.iter().map(Vec::len).max().unwrap_or(0);
        let nodes: usize = rest.iter().map(Vec::len).sum();
        vec![
            cell("then", DIM),
            plain(nodes),
            plain(format!("in {} more, of up to {}", rest.len(), count(largest, "node"))),
        ]
    });
    let batches =
        table("  ", now.into_iter().chain(numbered.take(BATCHES_SHOWN)).map(row).chain(rest));
    format!(
        "{text}\n{batches}\n  {} in all. {}\n",
        count(outlook.reboots, "reboot"),
        plain(estimate(outlook.estimate.as_ref()))
    )
}

fn describe(Changing { work, .. }: &Changing) -> String {
    let packages = if work.packages.is_empty() {
        "take over its packages as they are".into()
    } else {
        join(&work.packages, ", ")
    };
    let drain = if work.drains { "drain" } else { "no drain" };
    format!("{packages}; {drain}, {} each", count(work.reboots_per_node, "reboot"))
}

fn estimate(estimate: Option<&Estimate>) -> String {
    let Some(it) = estimate else {
        return "No job like this has been timed, so there is no estimate.".into();
    };
    let [time, each] = [it.seconds, it.seconds_per_node].map(|it| brief(Duration::from_secs(it)));
    format!(
        "About {time} and {:.1} GPU-hours, at {each} a node ({} of {}).",
        it.gpu_hours,
        count(it.from_jobs, "job"),
        it.from_rollout
    )
}
