//! `agent fleet slots`

use kube::Client;
use nodekeeper_core::planner::explain::slots::{self, Report};

use super::picks::Filter;
use super::{cluster, tables};
use crate::cli::output::Output;

pub async fn main(client: &Client, filter: &Filter, output: Output) -> anyhow::Result<()> {
    let picked = filter.pick(client).await?;
    let fleet = cluster::read_with_drains(client, |node| picked.has(node)).await?;
    let mut report = slots::report(&fleet);
    report.slots.retain(|row| picked.has(row.node));
    report.set_aside.retain(|row| picked.has(row.node));
    output.print(&report, |Report { slots, set_aside }| {
        if slots.is_empty() && set_aside.is_empty() {
            return "No node holds a slot.\n".to_owned();
        }
        tables::slots(slots, set_aside, fleet.now)
    })
}
