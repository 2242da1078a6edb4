//! `agent fleet slots`

use kube::Client;
use nodekeeper_core::planner::explain::slots::{self, Report};

use super::{cluster, tables};
use crate::cli::output::Output;

pub async fn main(client: &Client, output: Output) -> anyhow::Result<()> {
    let fleet = cluster::read_with_drains(client, |_| true).await?;
    output.print(&slots::report(&fleet), |Report { slots, set_aside }| {
        if slots.is_empty() && set_aside.is_empty() {
            return "No node holds a slot.\n".to_owned();
        }
        tables::slots(slots, set_aside, fleet.now)
    })
}
