//! `agent fleet revisions`

use anyhow::ensure;
use kube::Client;
use nodekeeper_core::model::revision::Promotion;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::revisions::{self, Report, Row};
use nodekeeper_core::planner::steering::SteeringError;
use nodekeeper_core::planner::validated::ValidRollout;
use nodekeeper_core::text::{first_few, join};

use super::cluster;
use crate::cli::output::Output;
use crate::cli::render;
use crate::cli::terminal::{BOLD, PLAIN, cell, header, plain, table};

const PACKAGES_NAMED: usize = 3;

pub async fn main(client: &Client, rollout: &str, output: Output) -> anyhow::Result<()> {
    let objects = cluster::read(client).await?;
    ensure!(
        objects.rollouts.contains_key(rollout),
        SteeringError::NoSuchRollout(rollout.to_owned())
    );
    let history = objects.history(rollout);
    ensure!(!history.recorded.is_empty(), SteeringError::NothingRecorded(rollout.to_owned()));
    let current = objects.fleet.rollout(rollout).map(ValidRollout::revision);
    let report = revisions::report(rollout, &history, current);
    output.print(&report, |report| text(report, objects.fleet.now))
}

fn text(report: &Report, now: Moment) -> String {
    let mut rows = vec![header(&["REVISION", "AGE", "ID", "PACKAGES", "NOTES"])];
    rows.extend(report.revisions.iter().map(|row| {
        vec![
            cell(row.number, if row.current { BOLD } else { PLAIN }),
            plain(render::age(row.created.0, now.0)),
            plain(&row.id),
            plain(first_few(row.packages.iter(), PACKAGES_NAMED)),
            plain(notes(row)),
        ]
    }));
    table("", rows)
}

fn notes(row: &Row) -> String {
    let promotion = match row.promotion {
        Promotion::NotNeeded => None,
        Promotion::Awaited => Some("not promoted".to_owned()),
        Promotion::Given => Some("promoted".to_owned()),
    };
    let notes = [
        row.current.then(|| "current".to_owned()),
        row.rollback_to.map(|number| format!("rollback to {number}")),
        promotion,
        row.halted.then(|| "halted".to_owned()),
        row.withdrawn_by.map(|number| format!("withdrawn by {number}")),
    ];
    join(notes.into_iter().flatten(), ", ")
}
