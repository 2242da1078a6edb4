//! `agent fleet nodes`: which nodes and GPUs a workload could use.

use anyhow::Context;
use kube::Client;
use nodekeeper_cluster::{capacity, clock};
use nodekeeper_core::model::command::NODES_NAMED;
use nodekeeper_core::model::selection::Toleration;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::capacity::{Devices, Report, Row};
use nodekeeper_core::planner::gpus::DeviceKind;
use nodekeeper_core::text::{count, first_few, join};

use super::picks::Filter;
use crate::cli::output::Output;
use crate::cli::render;
use crate::cli::terminal::{self, BAD, BOLD, Cell, GOOD, WARY, cell, header, plain, table};

pub async fn main(
    client: &Client,
    filter: &Filter,
    tolerations: &[Toleration],
    output: Output,
) -> anyhow::Result<()> {
    let picked = filter.pick(client).await?;
    let report = capacity::report(client, tolerations, |node| picked.has(node)).await;
    let report = report.context("cannot list nodes")?;
    note_what_is_unknown(&report);
    output.print(&report, |report| text(report, clock::now()))
}

fn note_what_is_unknown(report: &Report) {
    let is_unknown = |devices: &Devices| devices.kind == DeviceKind::Dra && devices.free.is_none();
    if report.totals.free_gpus.is_none() {
        terminal::note("note: free GPUs are not known without the right to list pods");
    }
    if report.totals.devices.iter().any(is_unknown) {
        terminal::note(
            "note: free GPUs under DRA are not known without the right to list ResourceClaims",
        );
    }
    let uncounted =
        report.nodes.iter().filter(|row| row.physical_gpus.is_none() && !row.bare_metal);
    let uncounted: Vec<_> = uncounted.map(|row| &row.name).collect();
    if !uncounted.is_empty() {
        terminal::note(&format!(
            "note: the totals leave out {} whose GPUs are shared or partitioned ({}); an agent there would count them",
            count(uncounted.len(), "node"),
            plain(first_few(uncounted.iter(), NODES_NAMED))
        ));
    }
}

fn or_unknown(number: Option<u64>) -> String {
    number.map_or_else(|| "?".to_owned(), |number| number.to_string())
}

/// The whole GPUs that are free, and then what is free of the other kinds: `2`, `2 + 5/14 MIG devices`.
fn describe_free(all: &[Devices]) -> String {
    let (mut whole, mut parts) = (Vec::new(), Vec::new());
    for &Devices { kind, count, free } in all {
        match kind {
            DeviceKind::Gpu | DeviceKind::Dra => whole.push(free),
            DeviceKind::Share => parts.push(format!("{}/{count} shares", or_unknown(free))),
            DeviceKind::Mig => parts.push(format!("{}/{count} MIG devices", or_unknown(free))),
        }
    }
    if !whole.is_empty() || parts.is_empty() {
        parts.insert(0, or_unknown(whole.into_iter().sum()));
    }
    join(parts, " + ")
}

fn status(row: &Row, now: Moment) -> Cell {
    let words = if row.usable { "usable".to_owned() } else { join(&row.reasons, ",") };
    let Some(since) = row.silent_since else {
        return cell(words, if row.usable { GOOD } else { BAD });
    };
    let words = format!("{words} (silent for {})", render::age(since.0, now.0));
    cell(words, if row.usable { WARY } else { BAD })
}

fn text(report: &Report, now: Moment) -> String {
    let row = |row: &Row| {
        let untolerated =
            row.taints.iter().filter(|judged| !judged.tolerated).map(|judged| &judged.taint);
        vec![
            plain(&row.name),
            status(row, now),
            plain(or_unknown(row.physical_gpus)),
            plain(if row.bare_metal { "no Node".to_owned() } else { describe_free(&row.devices) }),
            plain(join(untolerated, ", ")),
        ]
    };
    let titles = header(&["NODE", "STATUS", "GPUS", "FREE", "UNTOLERATED TAINTS"]);
    let totals = &report.totals;
    let sum = format!(
        "{} GPUs, {} usable, {} free",
        totals.physical_gpus,
        totals.usable_physical_gpus,
        describe_free(&totals.devices)
    );
    format!(
        "{}\n{}\n",
        table("", [titles].into_iter().chain(report.nodes.iter().map(row))),
        cell(sum, BOLD)
    )
}
