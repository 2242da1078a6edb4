//! `agent fleet slots`

use kube::Client;
use serde::Serialize;

use super::{look_at_drains, read_cluster, standing};
use crate::cli::terminal::{header, plain, table};
use crate::cli::{Output, render};
use crate::cluster::Moment;
use crate::cluster::ledger::Slot;
use crate::fleet::planner::{self, Standing};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    slots: Vec<Row>,
    set_aside: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    node: String,
    rollout: String,
    grant: u64,
    since: Moment,
    state: &'static str,
    stage: Option<String>,
    reason: Option<String>,
}

pub async fn main(client: &Client, output: Output) -> anyhow::Result<()> {
    let mut objects = read_cluster(client).await?;
    look_at_drains(client, &mut objects, |_| true).await;
    let (fleet, plan) = (&objects.fleet, planner::plan(&objects.fleet));
    let row = |slot: &Slot, standing: &Standing| Row {
        node: slot.node.clone(),
        rollout: slot.rollout.clone(),
        grant: slot.number,
        since: slot.since,
        state: standing.word(),
        stage: fleet
            .report(&slot.node, &slot.node_uid)
            .and_then(|(_, it)| Some(it.job.as_ref()?.stage.clone())),
        reason: standing.reason(),
    };
    let aside = |slot: &Slot| Some(row(slot, plan.standings.get(&slot.rollout)?.get(&slot.node)?));
    let report = Report {
        slots: plan.holders.iter().map(|holder| row(holder.slot, &holder.standing())).collect(),
        set_aside: fleet.ledger.set_aside.iter().filter_map(aside).collect(),
    };
    output.print(&report, |report| {
        if report.slots.is_empty() && report.set_aside.is_empty() {
            return "No node holds a slot.\n".to_owned();
        }
        let cells = |row: &Row, slot: String| {
            let (stage, reason) =
                (row.stage.clone().unwrap_or_default(), row.reason.clone().unwrap_or_default());
            let age = render::age(row.since.0, fleet.now.0);
            vec![
                plain(&row.node),
                plain(slot),
                plain(&row.rollout),
                plain(age),
                standing(row.state),
                plain(stage),
                plain(reason),
            ]
        };
        let titles = header(&["NODE", "SLOT", "ROLLOUT", "AGE", "STATE", "STAGE", "WAITING FOR"]);
        let holding = report.slots.iter().map(|row| cells(row, row.grant.to_string()));
        let aside = report.set_aside.iter().map(|row| cells(row, "-".into()));
        table("", [titles].into_iter().chain(holding).chain(aside))
    })
}
