//! `agent fleet why NODE`

use std::fmt::Write;

use anyhow::Context;
use kube::Client;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::progress::Explanation;
use nodekeeper_core::planner::explain::why::{self, Report, Row};

use super::picks::Filter;
use super::{cluster, tables};
use crate::cli::output::Output;
use crate::cli::render;
use crate::cli::terminal::{BOLD, DIM, cell, plain, table};

#[derive(serde::Serialize)]
struct Reports<'a> {
    nodes: Vec<Report<'a>>,
}

pub async fn main(client: &Client, filter: &Filter, output: Output) -> anyhow::Result<()> {
    let names = filter.resolve(client).await?;
    let is_picked = |draining: &str| names.iter().any(|name| name == draining);
    let fleet = cluster::read_with_drains(client, is_picked).await?;
    let mut reporter = why::reporter(&fleet);
    let report = |node| reporter(node).with_context(|| format!("there is no node `{node}`"));
    let nodes = names.iter().map(report).collect::<Result<Vec<_>, _>>()?;
    match &*nodes {
        [report] if filter.is_one_name() => output.print(report, |report| text(report, fleet.now)),
        _ => output.print(&Reports { nodes }, |Reports { nodes }| {
            nodes.iter().map(|report| text(report, fleet.now)).collect()
        }),
    }
}

fn text(report: &Report, now: Moment) -> String {
    let slot = match report.holds_slot_since {
        Some(since) => format!("has held a slot for {}", render::age(since.0, now.0)),
        None if report.rollouts.is_empty() => "is selected by no Rollout".to_owned(),
        None => "holds no slot".to_owned(),
    };
    let rows = report.rollouts.iter().flat_map(|row| {
        let wait =
            vec![cell(row.name, DIM), tables::state(row.state), plain(row.explanation.text())];
        let below = details(row, now).map(|detail| vec![plain(""), plain(""), cell(detail, DIM)]);
        std::iter::once(wait).chain(below)
    });
    let mut text = format!("{} {slot}\n{}", cell(report.node, BOLD), table("  ", rows));
    if let Some(until) = report.claim_by {
        let _ = writeln!(text, "  It loses the slot unless it starts by {}", deadline(until, now));
    }
    if let Some(until) = report.return_by {
        let _ = writeln!(text, "  It counts as lost unless it reports by {}", deadline(until, now));
    }
    if let Some(hold) = report.hold {
        let _ = writeln!(text, "  It is on hold {}", plain(hold));
    }
    if let Some(quarantine) = &report.quarantine {
        let _ = writeln!(text, "  It is quarantined {}", plain(quarantine));
    }
    if report.quarantine_refused {
        text.push_str(
            "  It has quarantined itself and stays in service, because too many nodes are out already\n",
        );
    }
    if let Some(cause) = report.needs_operator {
        let _ = writeln!(text, "  It needs an operator: {}", plain(cause));
    }
    if let Some(wait) = &report.agent {
        let _ = writeln!(text, "  Its agent is {}", plain(wait.text()));
        if let Some(line) = deadline_of(wait, now) {
            let _ = writeln!(text, "    {line}");
        }
    }
    if let Some(since) = report.silent_since {
        let age = render::age(since.0, now.0);
        let _ = writeln!(text, "  Its agent has been silent for {age}; run `agent status` there");
    }
    if let Some(taint) = &report.startup_taint {
        let (key, reason) = (plain(taint.key), plain(&taint.reason));
        let _ = writeln!(text, "  It keeps the start-up taint {key}: {reason}");
    }
    for left in report.pods_left {
        let _ = writeln!(text, "  Its drain {}", plain(left));
    }
    text
}

/// The lines under a row's reason.
fn details(row: &Row, now: Moment) -> impl Iterator<Item = String> {
    let place =
        row.queue.map(|queue| format!("place in the queue: {} of {}", queue.place, queue.length));
    deadline_of(&row.explanation, now).into_iter().chain(place)
}

fn deadline_of(explanation: &Explanation, now: Moment) -> Option<String> {
    Some(format!("deadline: {}", deadline(explanation.0.as_ref()?.until()?, now)))
}

/// `2027-01-04 08:00:00 UTC (in 3m 20s)`
fn deadline(until: Moment, now: Moment) -> String {
    let clock = render::clock(until.0);
    if now <= until {
        format!("{clock} (in {})", render::age(now.0, until.0))
    } else {
        format!("{clock} ({} ago)", render::age(until.0, now.0))
    }
}
