//! `agent history`: the timeline of maintenance and of faults, read from the state folder.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use nodekeeper_core::health::faults::fault::Fault;
use nodekeeper_core::job::event::Event;
use nodekeeper_node::history;

use super::output::Output;
use super::terminal::{self, header, plain, table};
use super::{faults, render};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this package or Rollout
    name: Option<String>,
    /// Only the last N events
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    #[command(flatten)]
    output: Output,
}

#[derive(serde::Serialize)]
struct Report {
    events: Vec<Event>,
    /// Apart from the events, each of which belongs to a Rollout.
    faults: Vec<Fault>,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let state_dir = &config.paths.state_dir;
    let mut events = history::read(state_dir)
        .with_context(|| format!("cannot read the history in {}", state_dir.display()))?;
    if let Some(name) = &arguments.name {
        events.retain(|event| is_about(event, name));
    }
    let faults = if arguments.name.is_some() { Vec::new() } else { read_faults(config) };
    let mut report = Report { events, faults };
    let last = arguments.last.unwrap_or(usize::MAX);
    keep_last(&mut report.events, last);
    // In the text, an old fault may have ended in one of the last lines.
    if arguments.output.is_json() {
        keep_last(&mut report.faults, last);
    }
    arguments.output.print(&report, |report| timeline(report, last, state_dir))?;
    Ok(ExitCode::SUCCESS)
}

/// The events are worth showing even if the fault record is unusable.
fn read_faults(config: &Config) -> Vec<Fault> {
    let warn = |error: &anyhow::Error| terminal::note(&format!("warning: {}", plain(error)));
    faults::record(config).inspect_err(warn).unwrap_or_default().faults().to_vec()
}

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}

fn is_about(event: &Event, name: &str) -> bool {
    let changed = event.changes.iter().map(|change| &change.package);
    *event.rollout == *name
        || event.packages.iter().chain(changed).any(|package| **package == *name)
}

fn timeline(report: &Report, last: usize, state_dir: &Path) -> String {
    if report.events.is_empty() && report.faults.is_empty() {
        return format!("Nothing is on record in {}.\n", plain(state_dir.display()));
    }
    let mut of_faults: Vec<_> = report.faults.iter().flat_map(faults::history_rows).collect();
    of_faults.sort_by_key(|(at, _)| *at);
    let mut of_faults = of_faults.into_iter().peekable();
    // The events keep their own order, which holds even where the clock has jumped.
    let mut rows = Vec::new();
    for event in &report.events {
        while let Some((_, row)) = of_faults.next_if(|(at, _)| *at <= event.at) {
            rows.push(row);
        }
        let mut row = vec![plain(render::clock(event.at)), plain(&event.rollout)];
        row.extend(render::event(event));
        rows.push(row);
    }
    rows.extend(of_faults.map(|(_, row)| row));
    keep_last(&mut rows, last);
    let titles = header(&["TIME", "ROLLOUT", "PACKAGE", "STAGE", "STATE", "WHAT"]);
    table("", [titles].into_iter().chain(rows))
}
