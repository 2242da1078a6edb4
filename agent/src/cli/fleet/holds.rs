//! `agent fleet hold` and `agent fleet holds`

use kube::Client;
use nodekeeper_core::planner::explain::holds::{self, Report, Row};
use nodekeeper_core::planner::protocol::edits::{self, HoldTarget};
use nodekeeper_core::text::first_few;

use super::cluster;
use crate::cli::output::Output;
use crate::cli::terminal::{header, plain, table};
use crate::cli::{hold, render};

const NODES_NAMED: usize = 5;

// The ledger keeps no history, so a reason for ending a hold would be lost.
#[derive(clap::Args)]
#[command(mut_arg("release", |release| release.conflicts_with("reason")))]
pub struct Arguments {
    #[arg(value_name = "NODE", required_unless_present = "all")]
    nodes: Vec<String>,
    /// One hold on the whole fleet, also on nodes that join later
    #[arg(long, conflicts_with = "nodes")]
    all: bool,
    #[command(flatten)]
    terms: hold::Terms,
}

pub async fn set(client: &Client, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { nodes, all, terms } = arguments;
    let (target, whom) = if *all {
        (HoldTarget::Fleet, "the fleet".into())
    } else {
        (HoldTarget::Nodes(nodes), first_few(nodes.iter(), NODES_NAMED))
    };
    if let Some(hold) = terms.hold(cluster::user(client).await) {
        cluster::edit_ledger(client, |fleet| Ok((edits::hold(fleet, target, &hold)?, ()))).await?;
        output.say(&format!("{whom}: on hold {hold}; jobs that have begun go on"))
    } else {
        cluster::edit_ledger(client, |fleet| Ok((edits::release_hold(fleet, target)?, ()))).await?;
        output.say(&format!("the hold on {whom} has ended"))
    }
}

pub async fn list(client: &Client, output: Output) -> anyhow::Result<()> {
    let fleet = cluster::read(client).await?.fleet;
    output.print(&holds::report(&fleet), text)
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
