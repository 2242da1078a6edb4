//! `agent fleet versions`

use kube::Client;
use nodekeeper_core::planner::explain::versions::{self, Group, InstallState, Report};
use nodekeeper_core::text::{count, first_few};

use super::cluster;
use crate::cli::output::Output;
use crate::cli::terminal::{BAD, Cell, DIM, PLAIN, cell, header, plain, table};

const NODES_NAMED: usize = 5;

pub async fn main(client: &Client, output: Output) -> anyhow::Result<()> {
    let fleet = cluster::read(client).await?.fleet;
    output.print(&versions::report(&fleet), text)
}

fn text(Report { versions, unreported }: &Report) -> String {
    let titles = header(&["KIND", "NAME", "VERSION", "STATE", "COUNT", "NODES"]);
    let text = table("", [titles].into_iter().chain(versions.iter().map(row)));
    if unreported.is_empty() {
        return text;
    }
    let names = plain(first_few(unreported.iter(), NODES_NAMED));
    format!("{text}\nNo agent has reported from {}: {names}\n", count(unreported.len(), "node"))
}

fn row(Group { software, nodes }: &Group) -> Vec<Cell> {
    vec![
        cell(software.kind, DIM),
        plain(software.name),
        plain(software.version),
        cell(software.state, if software.state == InstallState::Failed { BAD } else { PLAIN }),
        plain(nodes.len()),
        plain(first_few(nodes.iter(), NODES_NAMED)),
    ]
}
