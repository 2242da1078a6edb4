//! `agent fleet faults`

use std::num::NonZeroUsize;

use kube::Client;
use nodekeeper_core::model::command::NODES_NAMED;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::faults::groups::{Affected, Group, GroupBy, Grouping};
use nodekeeper_core::planner::explain::faults::ranking::{GpuRow, NodeRow};
use nodekeeper_core::planner::explain::faults::reporting::Gaps;
use nodekeeper_core::planner::explain::faults::totals::{FaultCount, Totals};
use nodekeeper_core::planner::explain::faults::{self, Report};
use nodekeeper_core::text::{brief, count, first_few, join};

use super::cluster;
use super::picks::Filter;
use crate::cli::output::Output;
use crate::cli::terminal::{BAD, BOLD, Cell, DIM, WARY, cell, header, plain, table};
use crate::cli::value::parse;

const FAULTS_NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: Filter,
    /// How far to look back
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse::<Period>)]
    since: Period,
    /// Compare groups of nodes: `fault`, `driver` or the key of a label. May be repeated
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    by: Vec<GroupBy>,
    /// The most rows in a table. JSON has them all
    #[arg(long, value_name = "ROWS", default_value = "10")]
    top: NonZeroUsize,
}

pub async fn main(client: &Client, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let listed = nodekeeper_cluster::faults::list(client).await;
    let (fleet, summaries) = listed.map_err(|error| cluster::cannot_read(&error))?;
    let fleet = arguments.filter.pick(client).await?.narrow(fleet);
    let report = faults::report(&fleet, &summaries, arguments.since, &arguments.by)?;
    output.print(&report, |report| render(report, arguments.top.get()))
}

fn render(report: &Report, top: usize) -> String {
    let mut sections = vec![format!("{}\n", cell(headline(report), BOLD))];
    if report.groupings.is_empty() {
        let titles = ["NODE", "FATAL", "WARNINGS", "LATEST", "FAULTS"];
        let nodes = report.nodes.iter().map(|node| node_row(node, report.until));
        sections.push(top_rows(&titles, nodes, top));
        let titles = ["GPU", "NODE", "DEVICE", "FATAL", "WARNINGS", "LATEST", "FAULTS"];
        let gpus = report.gpus.iter().map(|gpu| gpu_row(gpu, report.until));
        sections.push(top_rows(&titles, gpus, top));
    }
    for Grouping { by, groups } in &report.groupings {
        let key = by.to_string().to_uppercase();
        let titles =
            [&key, "NODES", "WITH FATAL", "WITH WARNINGS", "FATAL", "PER NODE", "WORST NODE"];
        sections.push(top_rows(&titles, groups.iter().map(group_row), top));
    }
    sections.push(gaps(&report.gaps));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn headline(report: &Report) -> String {
    if report.reporting == 0 {
        return "No node reports its faults".to_owned();
    }
    format!(
        "In the last {}, {} of {} had a fatal fault, and {} a warning",
        brief(report.until.since(report.since)),
        report.with_fatal,
        count(report.reporting, "node"),
        report.with_warnings
    )
}

/// A table of the first `top` rows, which says how many more there are. Empty if there is no row.
fn top_rows(titles: &[&str], rows: impl ExactSizeIterator<Item = Vec<Cell>>, top: usize) -> String {
    let total = rows.len();
    if total == 0 {
        return String::new();
    }
    let text = table("", [header(titles)].into_iter().chain(rows.take(top)));
    match total.saturating_sub(top) {
        0 => text,
        rest => format!("{text}{}\n", cell(format!("and {rest} more; see --top {total}"), DIM)),
    }
}

fn node_row(node: &NodeRow, now: Moment) -> Vec<Cell> {
    [plain(node.name)].into_iter().chain(totals_cells(&node.totals, now)).collect()
}

fn gpu_row(gpu: &GpuRow, now: Moment) -> Vec<Cell> {
    let node = if gpu.other_nodes.is_empty() {
        gpu.node.to_owned()
    } else {
        format!("{} (earlier {})", gpu.node, first_few(gpu.other_nodes.iter(), NODES_NAMED))
    };
    let replaced = if gpu.replaced { " (replaced)" } else { "" };
    let place = [
        plain(gpu.serial.or(gpu.uuid).unwrap_or("unknown")),
        plain(node),
        plain(format!("{}{replaced}", gpu.device.unwrap_or("-"))),
    ];
    place.into_iter().chain(totals_cells(&gpu.totals, now)).collect()
}

fn totals_cells(totals: &Totals, now: Moment) -> [Cell; 4] {
    let latest = match totals.last_began {
        _ if totals.active => cell("active", if totals.fatal > 0 { BAD } else { WARY }),
        Some(began) => plain(format!("{} ago", brief(now.since(began)))),
        None => plain("-"),
    };
    let name = |fault: &FaultCount| match fault.occurrences {
        1 => fault.name.clone(),
        times => format!("{} ({times})", fault.name),
    };
    let faults = first_few(totals.faults.iter().map(name), FAULTS_NAMED);
    [plain(totals.fatal), plain(totals.warnings), latest, plain(faults)]
}

fn group_row(group: &Group) -> Vec<Cell> {
    let worst = group.worst_node.as_ref().map(|node| match node.fatal {
        0 => node.name.to_owned(),
        fatal => format!("{} ({fatal} fatal)", node.name),
    });
    vec![
        match group.value.as_deref() {
            None => cell("(none)", DIM),
            Some("") => cell("(empty)", DIM),
            Some(value) => plain(value),
        },
        plain(group.size),
        affected(group.with_fatal),
        affected(group.with_warnings),
        plain(group.totals.fatal),
        plain(format!("{:.2}", group.fatal_per_node)),
        plain(worst.unwrap_or_default()),
    ]
}

fn affected(Affected { nodes, rate, .. }: Affected) -> Cell {
    if nodes == 0 { plain(0) } else { plain(format!("{nodes} ({:.1}%)", rate * 100.0)) }
}

fn gaps(Gaps { cut_short, silent, without_summary, unreported }: &Gaps) -> String {
    let line = |nodes: &[&str], before: &str, after: &str| {
        let (number, names) = (count(nodes.len(), "node"), first_few(nodes.iter(), NODES_NAMED));
        (!nodes.is_empty()).then(|| format!("{before} {number} ({}){after}.\n", plain(names)))
    };
    let lines = [
        line(
            cut_short,
            "The summary is cut short on",
            ", so counts may be too low; `agent faults` there has the whole record",
        ),
        line(silent, "The agent is silent on", ", so later faults are missing"),
        line(
            without_summary,
            "Left out:",
            " whose agent or CRD is too old to report faults; upgrade both",
        ),
        line(unreported, "Left out:", " from which no agent has reported"),
    ];
    join(lines.into_iter().flatten(), "")
}
