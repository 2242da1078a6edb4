//! `agent fleet why NODE`

use anyhow::ensure;
use kube::Client;
use nodekeeper_core::model::hold::Hold;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner;
use serde::Serialize;

use super::{look_at_drains, read_cluster, standing};
use crate::cli::output::Output;
use crate::cli::render;
use crate::cli::terminal::{BOLD, DIM, cell, plain, table};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    node: &'a str,
    holds_slot_since: Option<Moment>,
    rollouts: Vec<Row<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<&'a Hold>,
    #[serde(skip_serializing_if = "Option::is_none")]
    needs_person: Option<&'a str>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    state: &'static str,
    reason: Option<String>,
}

pub async fn main(client: &Client, node: &str, output: Output) -> anyhow::Result<()> {
    let mut objects = read_cluster(client).await?;
    look_at_drains(client, &mut objects, |it| it == node).await;
    let (fleet, plan) = (&objects.fleet, planner::plan(&objects.fleet));
    let rows = plan.standings.iter().filter_map(|(name, nodes)| {
        nodes.get(node).map(|standing| Row {
            name,
            state: standing.word(),
            reason: planner::reason(fleet, name, node, standing),
        })
    });
    let report = Report {
        node,
        holds_slot_since: fleet
            .ledger
            .slots
            .iter()
            .find(|slot| slot.node == node)
            .map(|slot| slot.since),
        rollouts: rows.collect(),
        hold: fleet.nodes.get(node).and_then(|it| fleet.hold_on(node, it)),
        needs_person: fleet
            .states
            .get(node)
            .and_then(|it| it.status.as_ref()?.needs_person.as_deref()),
    };
    ensure!(
        fleet.nodes.contains_key(node) || !report.rollouts.is_empty(),
        "there is no node `{node}`"
    );
    output.print(&report, |report| {
        let slot = match report.holds_slot_since {
            Some(since) => format!("has held a slot for {}", render::age(since.0, fleet.now.0)),
            None if report.rollouts.is_empty() => "is selected by no Rollout".to_owned(),
            None => "holds no slot".to_owned(),
        };
        let row = |row: &Row| {
            vec![
                cell(row.name, DIM),
                standing(row.state),
                plain(row.reason.as_deref().unwrap_or_default()),
            ]
        };
        let notes = (report.hold.map(|it| format!("It is on hold {it}")).into_iter())
            .chain(report.needs_person.map(|why| format!("It needs a person: {why}")));
        let rows = table("  ", report.rollouts.iter().map(row));
        format!(
            "{} {slot}\n{rows}{}",
            cell(node, BOLD),
            table("  ", notes.map(|it| vec![plain(it)]))
        )
    })
}
