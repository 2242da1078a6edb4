//! `agent fleet audit`: who ran which fleet command, and why.

use anyhow::Context;
use kube::Client;
use nodekeeper_cluster::commands::record;
use nodekeeper_core::model::command::NODES_NAMED;
use nodekeeper_core::planner::audit::{Outcome, Row};
use nodekeeper_core::text::{count, first_few};
use serde::Serialize;

use super::fit::cut;
use super::picks::Filter;
use crate::cli::output::Output;
use crate::cli::render;
use crate::cli::terminal::{self, BAD, Cell, PLAIN, cell, header, plain, table};

const MESSAGE_COLUMNS: usize = 60;

#[derive(clap::Args)]
#[command(mut_arg("nodes", |names| names.value_name("NODE|ROLLOUT")))]
pub struct Arguments {
    #[command(flatten)]
    filter: Filter,
    /// Only the last N commands
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
}

#[derive(Serialize)]
struct Report {
    commands: Vec<Row>,
}

pub async fn main(client: &Client, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let picked = arguments.filter.pick_any_name(client).await?;
    let (mut commands, unread) = record::rows(client).await.context("cannot list the commands")?;
    if unread > 0 {
        terminal::note(&format!(
            "warning: {} of a newer release left out",
            count(unread, "command")
        ));
    }
    // A command that names nothing is about the whole fleet.
    commands
        .retain(|row| row.subjects.is_empty() || row.subjects.iter().any(|name| picked.has(name)));
    commands.drain(..commands.len().saturating_sub(arguments.last.unwrap_or(usize::MAX)));
    output.print(&Report { commands }, |Report { commands }| {
        if commands.is_empty() {
            return "No command is on record.\n".into();
        }
        let titles = header(&["TIME", "BY", "COMMAND", "ON", "RESULT", "REASON", "MESSAGE"]);
        table("", [titles].into_iter().chain(commands.iter().map(row)))
    })
}

fn row(row: &Row) -> Vec<Cell> {
    vec![
        plain(render::clock(row.at.0)),
        plain(&row.by),
        plain(&row.command),
        plain(first_few(row.subjects.iter(), NODES_NAMED)),
        cell(row.result, if row.result == Outcome::Failed { BAD } else { PLAIN }),
        plain(row.reason.as_deref().unwrap_or_default()),
        plain(cut(&row.message, MESSAGE_COLUMNS)),
    ]
}
