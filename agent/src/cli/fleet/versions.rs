//! `agent fleet versions`

use std::fmt::Write;

use kube::Client;
use nodekeeper_core::model::command::NODES_NAMED;
use nodekeeper_core::planner::explain::versions::{self, Group, InstallState, Report};
use nodekeeper_core::text::{count, first_few};

use super::cluster;
use super::picks::Filter;
use crate::cli::output::Output;
use crate::cli::terminal::{BAD, Cell, DIM, PLAIN, cell, header, plain, table};

pub async fn main(client: &Client, filter: &Filter, output: Output) -> anyhow::Result<()> {
    let fleet = filter.pick(client).await?.narrow(cluster::read(client).await?.fleet);
    output.print(&versions::report(&fleet), text)
}

fn text(Report { versions, unreported, silent }: &Report) -> String {
    let titles = header(&["KIND", "NAME", "VERSION", "STATE", "COUNT", "NODES"]);
    let mut text = table("", [titles].into_iter().chain(versions.iter().map(row)));
    let gaps = [
        ("No agent has reported from", unreported),
        ("The rows may be out of date, since the agent is silent on", silent),
    ];
    for (statement, nodes) in gaps.into_iter().filter(|(_, nodes)| !nodes.is_empty()) {
        let names = plain(first_few(nodes.iter(), NODES_NAMED));
        let _ = writeln!(text, "\n{statement} {}: {names}", count(nodes.len(), "node"));
    }
    text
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
