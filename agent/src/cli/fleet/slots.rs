//! `agent fleet slots`

use kube::Client;
use nodekeeper_core::model::ledger::Slot;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::planner::standing::Standing;
use serde::Serialize;

use super::{look_at_drains, read_cluster, standing};
use crate::cli::output::Output;
use crate::cli::render;
use crate::cli::terminal::{header, plain, table};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    slots: Vec<Row>,
    set_aside: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub node: String,
    rollout: String,
    grant: u64,
    since: Moment,
    pub state: &'static str,
    pub stage: Option<String>,
    pub reason: Option<String>,
}

impl Row {
    pub fn of(fleet: &Fleet, slot: &Slot, standing: &Standing) -> Self {
        let job = fleet.report(&slot.node, &slot.node_uid).and_then(|(_, it)| it.job.as_ref());
        Self {
            node: slot.node.clone(),
            rollout: slot.rollout.clone(),
            grant: slot.number,
            since: slot.since,
            state: standing.word(),
            stage: job.map(|it| it.stage.clone()),
            reason: standing.reason(),
        }
    }
}

pub async fn main(client: &Client, output: Output) -> anyhow::Result<()> {
    let mut objects = read_cluster(client).await?;
    look_at_drains(client, &mut objects, |_| true).await;
    let (fleet, plan) = (&objects.fleet, planner::plan(&objects.fleet));
    let aside = |slot: &Slot| {
        Some(Row::of(fleet, slot, plan.standings.get(&*slot.rollout)?.get(&*slot.node)?))
    };
    let report = Report {
        slots: plan.holders.iter().map(|it| Row::of(fleet, it.slot, &it.standing())).collect(),
        set_aside: fleet.ledger.set_aside.iter().filter_map(aside).collect(),
    };
    output.print(&report, |Report { slots, set_aside }| {
        if slots.is_empty() && set_aside.is_empty() {
            return "No node holds a slot.\n".to_owned();
        }
        table_of(
            slots.iter().map(|it| (it, true)).chain(set_aside.iter().map(|it| (it, false))),
            fleet.now,
        )
    })
}

/// Each row comes with whether it holds its slot.
pub fn table_of<'a>(rows: impl Iterator<Item = (&'a Row, bool)>, now: Moment) -> String {
    let cells = |(row, holds): (&Row, bool)| {
        vec![
            plain(&row.node),
            if holds { plain(row.grant) } else { plain("-") },
            plain(&row.rollout),
            plain(render::age(row.since.0, now.0)),
            standing(row.state),
            plain(row.stage.as_deref().unwrap_or_default()),
            plain(row.reason.as_deref().unwrap_or_default()),
        ]
    };
    let titles = header(&["NODE", "SLOT", "ROLLOUT", "AGE", "STATE", "STAGE", "WAITING FOR"]);
    table("", [titles].into_iter().chain(rows.map(cells)))
}
