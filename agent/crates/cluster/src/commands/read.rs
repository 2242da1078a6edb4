//! Reads the fleet for a command.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail};
use kube::api::ListParams;
use kube::{Client, ResourceExt};
use nodekeeper_core::model::node_state::BARE_METAL_LABEL;

use crate::cache::Objects;
use crate::cached_list;
use crate::client::{self, call};
use crate::kind::Kind;

pub fn cannot_read(error: &client::Error) -> anyhow::Error {
    let hint =
        if error.is_not_found() { "; run `agent crds | kubectl apply -f -` first" } else { "" };
    anyhow!("cannot read the cluster: {error}{hint}")
}

pub async fn read(client: &Client) -> anyhow::Result<Objects> {
    usable(Objects::list(client).await)
}

/// Faster than [`read`], and maybe a little behind. No write may depend on it.
pub async fn read_cached(client: &Client) -> anyhow::Result<Objects> {
    usable(cached_list::list(client).await)
}

fn usable(listed: Result<Objects, client::Error>) -> anyhow::Result<Objects> {
    let objects = listed.map_err(|error| cannot_read(&error))?;
    if let Some(cause) = &objects.ledger_error {
        bail!("the ledger is damaged: {cause}");
    }
    Ok(objects)
}

/// The nodes whose labels match, hosts with no Node included. The API server judges the selector, so it
/// means just what it does to kubectl.
pub async fn selected(client: &Client, selector: &str) -> Result<BTreeSet<String>, client::Error> {
    let mut nodes = names(client, Kind::Node, selector).await?;
    let enrolled = format!("{BARE_METAL_LABEL}=true,{selector}");
    let hosts = match names(client, Kind::NodeState, &enrolled).await {
        // `agent fleet nodes` needs neither our CRDs nor a right to them.
        Err(error) if error.is_denied() => BTreeSet::new(),
        hosts => hosts?,
    };
    if !hosts.is_empty() {
        // Where a Node of that name exists, its labels are the ones that count.
        nodes.extend(&hosts - &names(client, Kind::Node, "").await?);
    }
    Ok(nodes)
}

/// The names that have a Node or a NodeState.
pub async fn known(client: &Client) -> Result<BTreeSet<String>, client::Error> {
    let mut known = names(client, Kind::Node, "").await?;
    known.extend(names(client, Kind::NodeState, "").await?);
    Ok(known)
}

async fn names(
    client: &Client,
    kind: Kind,
    selector: &str,
) -> Result<BTreeSet<String>, client::Error> {
    let list =
        call(kind.api(client).list_metadata(&ListParams::default().labels(selector))).await?;
    Ok(list.iter().map(ResourceExt::name_any).collect())
}
