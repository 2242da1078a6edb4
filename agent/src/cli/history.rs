//! `agent history`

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
        events
            .retain(|event| event.packages.iter().chain([&event.rollout]).any(|it| **it == **name));
    }
    events.drain(..events.len().saturating_sub(arguments.last.unwrap_or(usize::MAX)));
    arguments.output.print(&Report { events }, |Report { events }| {
        if events.is_empty() {
            return format!(
                "{}\n",
                plain(format!("Nothing is on record in {}.", state_dir.display()))
            );
        }
        let row = |event: &Event| {
            let front = [plain(render::clock(event.at)), plain(&event.rollout)];
            front.into_iter().chain(render::event(event)).collect()
        };
        let titles = header(&["TIME", "ROLLOUT", "PACKAGE", "STAGE", "STATE", "WHAT"]);
        table("", [titles].into_iter().chain(events.iter().map(row)))
    })?;
    Ok(ExitCode::SUCCESS)
}
