//! `agent fleet holds`

use kube::Client;
use nodekeeper_core::model::ledger::EVERY_NODE;
use nodekeeper_core::planner::explain::holds::{self, Report, Row};

use super::cluster;
use super::picks::Filter;
use crate::cli::output::Output;
use crate::cli::render;
use crate::cli::terminal::{header, plain, table};

pub async fn main(client: &Client, filter: &Filter, output: Output) -> anyhow::Result<()> {
    let picked = filter.pick(client).await?;
    let fleet = cluster::read(client).await?.fleet;
    let mut report = holds::report(&fleet);
    report.holds.retain(|row| row.node == EVERY_NODE || picked.has(row.node));
    output.print(&report, text)
}

fn text(Report { holds }: &Report) -> String {
    if holds.is_empty() {
        return "No node is on hold.\n".into();
    }
    let mut rows = vec![header(&["NODE", "FROM", "UNTIL", "BY", "REASON"])];
    for Row { node, origin, hold } in holds {
        let until = plain(render::clock(hold.until));
        rows.push(vec![plain(node), plain(origin), until, plain(&hold.by), plain(&hold.reason)]);
    }
    table("", rows)
}
