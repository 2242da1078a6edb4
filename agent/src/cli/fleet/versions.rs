//! `agent fleet versions`

use std::collections::BTreeMap;

use kube::Client;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::text::{count, first_few};
use serde::Serialize;

use super::read_cluster;
use crate::cli::output::Output;
use crate::cli::terminal::{BAD, DIM, PLAIN, cell, header, plain, table};

const NODES_NAMED: usize = 5;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    versions: Vec<Group<'a>>,
    /// No agent has reported from these.
    unreported: Vec<&'a str>,
}

#[derive(Serialize)]
struct Group<'a> {
    #[serde(flatten)]
    item: Item<'a>,
    nodes: Vec<&'a str>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Item<'a> {
    /// `agent`, `driver`, `kernel` or `package`.
    kind: &'static str,
    name: &'a str,
    version: &'a str,
    /// `installed`, or for a package `in_progress` or `failed`.
    state: &'static str,
}

fn report(fleet: &Fleet) -> Report<'_> {
    let (mut groups, mut unreported) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (node, object) in &fleet.nodes {
        let Some((_, status)) = fleet.report(node, &object.uid) else {
            unreported.push(node.as_str());
            continue;
        };
        let host = [
            ("agent", "nodekeeper", Some(&status.agent_version)),
            ("driver", "nvidia", status.driver_version.as_ref()),
            ("kernel", "linux", status.kernel_version.as_ref()),
        ];
        let host = host.into_iter().filter_map(|(kind, name, version)| {
            Some(Item { kind, name, version: version?, state: "installed" })
        });
        let packages = status.packages.iter().map(|it| {
            let unfinished = if it.failed { "failed" } else { "in_progress" };
            Item {
                kind: "package",
                name: &it.name,
                version: &it.version,
                state: it.settings.as_ref().map_or(unfinished, |_| "installed"),
            }
        });
        host.chain(packages).for_each(|item| groups.entry(item).or_default().push(node.as_str()));
    }
    Report {
        versions: groups.into_iter().map(|(item, nodes)| Group { item, nodes }).collect(),
        unreported,
    }
}

pub async fn main(client: &Client, output: Output) -> anyhow::Result<()> {
    let objects = read_cluster(client).await?;
    output.print(&report(&objects.fleet), |Report { versions, unreported }| {
        let row = |Group { item, nodes }: &Group| {
            let state = cell(item.state, if item.state == "failed" { BAD } else { PLAIN });
            vec![
                cell(item.kind, DIM),
                plain(item.name),
                plain(item.version),
                state,
                plain(nodes.len()),
                plain(first_few(nodes.iter(), NODES_NAMED)),
            ]
        };
        let titles = header(&["KIND", "NAME", "VERSION", "STATE", "COUNT", "NODES"]);
        let text = table("", [titles].into_iter().chain(versions.iter().map(row)));
        if unreported.is_empty() {
            return text;
        }
        let names = plain(first_few(unreported.iter(), NODES_NAMED));
        format!("{text}\nNo agent has reported from {}: {names}\n", count(unreported.len(), "node"))
    })
}
