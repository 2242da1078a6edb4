//! `agent fleet nodes`: which nodes and GPUs a workload could use.

use anyhow::Context;
use kube::Client;
use nodekeeper_cluster::capacity;
use nodekeeper_cluster::client::Error;
use nodekeeper_core::model::selection::Toleration;
use nodekeeper_core::planner::explain::capacity::{Report, Row};
use nodekeeper_core::text::join;

use crate::cli::output::Output;
use crate::cli::terminal::{self, BAD, BOLD, GOOD, cell, header, plain, table};

pub async fn main(
    client: &Client,
    tolerations: &[Toleration],
    output: Output,
) -> anyhow::Result<()> {
    let requested = match capacity::requested_gpus(client).await {
        Err(Error::Refused(status)) if status.is_forbidden() => {
            terminal::note("note: free GPUs are not known without the right to list pods");
            None
        }
        other => Some(other.context("cannot list pods")?),
    };
    let report = capacity::report(client, tolerations, requested.as_ref()).await;
    output.print(&report.context("cannot list nodes")?, render)
}

fn render(report: &Report) -> String {
    let free = |gpus: Option<u64>| gpus.map_or_else(|| "?".to_owned(), |gpus| gpus.to_string());
    let row = |row: &Row| {
        let untolerated =
            row.taints.iter().filter(|judged| !judged.tolerated).map(|judged| &judged.taint);
        vec![
            plain(&row.name),
            if row.usable { cell("usable", GOOD) } else { cell(join(&row.reasons, ","), BAD) },
            plain(row.gpus),
            plain(free(row.free_gpus)),
            plain(join(untolerated, ", ")),
        ]
    };
    let titles = header(&["NODE", "STATUS", "GPUS", "FREE", "UNTOLERATED TAINTS"]);
    let totals = &report.totals;
    let sum = format!(
        "{} GPUs, {} usable, {} free",
        totals.gpus,
        totals.usable_gpus,
        free(totals.free_gpus)
    );
    format!(
        "{}\n{}\n",
        table("", [titles].into_iter().chain(report.nodes.iter().map(row))),
        cell(sum, BOLD)
    )
}
