//! `agent fleet nodes`

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use nodekeeper_cluster::cache::Kind;
use nodekeeper_cluster::capacity::{self, Report, Row};
use nodekeeper_cluster::client::{self, Error};
use nodekeeper_core::model::selection::Toleration;
use nodekeeper_core::text::join;

use crate::cli::output::Output;
use crate::cli::terminal::{self, BAD, BOLD, GOOD, cell, header, plain, table};

pub async fn main(
    client: &Client,
    tolerations: &[Toleration],
    output: Output,
) -> anyhow::Result<()> {
    let requested = match requested_gpus(client).await {
        Err(Error::Refused(status)) if status.is_forbidden() => {
            terminal::note("note: free GPUs are not known without the right to list pods");
            None
        }
        other => Some(other.context("cannot list pods")?),
    };
    let row = |node| capacity::row(node, tolerations, requested.as_ref());
    let rows = client::list(&Kind::Node.api(client), "", row).await.context("cannot list nodes")?;
    output.print(&Report::new(rows), render)
}

async fn requested_gpus(client: &Client) -> Result<BTreeMap<String, u64>, Error> {
    let running = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
    let request = |pod: Pod| Some((capacity::requested_gpus(&pod), pod.spec?.node_name?));
    let mut by_node = BTreeMap::new();
    for (gpus, node) in client::list(&Api::all(client.clone()), running, request).await? {
        *by_node.entry(node).or_default() += gpus;
    }
    Ok(by_node)
}

fn render(report: &Report) -> String {
    let free = |gpus: Option<u64>| gpus.map_or_else(|| "?".to_owned(), |gpus| gpus.to_string());
    let row = |row: &Row| {
        let untolerated = row.taints.iter().filter(|it| !it.tolerated).map(|it| &it.taint);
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
