//! `agent fleet hold` and `agent fleet holds`

use anyhow::ensure;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::{Api, Client};
use nodekeeper_cluster::client::call;
use nodekeeper_core::model::hold::Hold;
use nodekeeper_core::model::ledger::EVERY_NODE;
use nodekeeper_core::text::first_few;
use serde::Serialize;

use super::read_cluster;
use super::steer::edit_ledger;
use crate::cli::output::Output;
use crate::cli::terminal::{header, plain, table};
use crate::cli::{hold, render};

/// Keeps the ledger well inside what etcd stores.
const MOST_HOLDS: usize = 500;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "NODE", required_unless_present = "all")]
    nodes: Vec<String>,
    /// One hold on the whole fleet, also on nodes that join later
    #[arg(long, conflicts_with = "nodes")]
    all: bool,
    #[command(flatten)]
    terms: hold::Terms,
}

/// As the API server knows them.
async fn user(client: &Client) -> Option<String> {
    let api = Api::<SelfSubjectReview>::all(client.clone());
    let review = call(api.create(&PostParams::default(), &SelfSubjectReview::default())).await;
    review.ok()?.status?.user_info?.username
}

pub async fn set(client: &Client, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { nodes, all, terms } = arguments;
    let hold = terms.hold(user(client).await.unwrap_or_else(hold::user));
    let whom = if *all { "the fleet".into() } else { first_few(nodes.iter(), 5) };
    edit_ledger(client, output, |fleet, ledger| {
        for name in nodes.iter().map(String::as_str).chain(all.then_some(EVERY_NODE)) {
            if let Some(hold) = &hold {
                ensure!(*all || fleet.nodes.contains_key(name), "there is no node `{name}`");
                ledger.holds.insert(name.to_owned(), hold.clone());
            } else {
                ensure!(
                    ledger.holds.remove(name).is_some(),
                    "`agent fleet hold` has put no hold on {name}; see `agent fleet holds`"
                );
            }
        }
        ensure!(
            ledger.holds.len() <= MOST_HOLDS,
            "at most {MOST_HOLDS} nodes can be held one by one; use --all"
        );
        Ok(hold.as_ref().map_or_else(
            || format!("the hold on {whom} has ended"),
            |hold| format!("{whom}: on hold {hold}; jobs that have begun go on"),
        ))
    })
    .await
}

#[derive(Serialize)]
struct Report<'a> {
    holds: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    node: &'a str,
    /// `node` or `fleet`: which command put it there, and can end it.
    origin: &'static str,
    #[serde(flatten)]
    hold: &'a Hold,
}

pub async fn list(client: &Client, output: Output) -> anyhow::Result<()> {
    let fleet = read_cluster(client).await?.fleet;
    let afar = fleet.ledger.holds.iter().map(|(node, hold)| Row { node, origin: "fleet", hold });
    let own = fleet.states.iter().filter_map(|(node, state)| {
        Some(Row { node, origin: "node", hold: state.status.as_ref()?.hold.as_ref()? })
    });
    let holds = afar.filter(|it| fleet.now.0 < it.hold.until).chain(own).collect();
    output.print(&Report { holds }, |Report { holds }| {
        if holds.is_empty() {
            return "No node is on hold.\n".into();
        }
        let cells = |Row { node, origin, hold }: &Row| {
            vec![
                plain(node),
                plain(origin),
                plain(render::clock(hold.until)),
                plain(&hold.by),
                plain(&hold.reason),
            ]
        };
        table(
            "",
            [header(&["NODE", "FROM", "UNTIL", "BY", "REASON"])]
                .into_iter()
                .chain(holds.iter().map(cells)),
        )
    })
}
