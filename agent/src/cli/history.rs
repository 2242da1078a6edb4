//! `agent history`: the timeline of maintenance, read from the state folder.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use nodekeeper_core::job::event::Event;
use nodekeeper_node::history;

use super::output::Output;
use super::render;
use super::terminal::{header, plain, table};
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
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let state_dir = &config.paths.state_dir;
    let mut events = history::read(state_dir)
        .with_context(|| format!("cannot read the history in {}", state_dir.display()))?;
    if let Some(name) = &arguments.name {
        events.retain(|event| is_about(event, name));
    }
    if let Some(last) = arguments.last {
        events.drain(..events.len().saturating_sub(last));
    }
    arguments.output.print(&Report { events }, |report| timeline(&report.events, state_dir))?;
    Ok(ExitCode::SUCCESS)
}

fn is_about(event: &Event, name: &str) -> bool {
    *event.rollout == *name || event.packages.iter().any(|package| **package == *name)
}

fn timeline(events: &[Event], state_dir: &Path) -> String {
    if events.is_empty() {
        return format!("Nothing is on record in {}.\n", plain(state_dir.display()));
    }
    let mut rows = vec![header(&["TIME", "ROLLOUT", "PACKAGE", "STAGE", "STATE", "WHAT"])];
    for event in events {
        let mut row = vec![plain(render::clock(event.at)), plain(&event.rollout)];
        row.extend(render::event(event));
        rows.push(row);
    }
    table("", rows)
}
