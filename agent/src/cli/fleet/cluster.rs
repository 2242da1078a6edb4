//! The reads and writes that several `agent fleet` commands share.

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use nodekeeper_cluster::cache::{Kind, Objects};
use nodekeeper_cluster::client::call;
use nodekeeper_cluster::controller::write::Request;
use nodekeeper_cluster::object::Object;
use nodekeeper_cluster::{client, drain};
use nodekeeper_core::model::ledger::Ledger;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::planner::protocol::edits::EditError;
use nodekeeper_core::planner::{self, Write};
use serde_json::{Value, json};

use crate::cli::author;

/// How often an edit is tried. The controller may write the ledger between our read and our write.
pub const LEDGER_ATTEMPTS: usize = 20;

pub fn cannot_read(error: &client::Error) -> anyhow::Error {
    let hint =
        if error.is_not_found() { "; run `agent crds | kubectl apply -f -` first" } else { "" };
    anyhow!("cannot read the cluster: {error}{hint}")
}

pub async fn read(client: &Client) -> anyhow::Result<Objects> {
    let objects = Objects::list(client).await.map_err(|error| cannot_read(&error))?;
    if let Some(cause) = &objects.ledger_error {
        bail!("the ledger is damaged: {cause}");
    }
    Ok(objects)
}

/// Reads the fleet, and lists the pods of the draining nodes that `picks` chooses, so that a wait for
/// the drain can name its pod.
pub async fn read_with_drains(
    client: &Client,
    picks: impl Fn(&str) -> bool,
) -> anyhow::Result<Fleet> {
    let mut fleet = read(client).await?.fleet;
    let drains = planner::plan(&fleet).orders.drains;
    for (grant, order) in drains.into_iter().filter(|(_, order)| picks(&order.node)) {
        // Without the right to list pods, the answer is only less exact.
        if let Ok(drained) = drain::state(client, &order).await {
            fleet.drains.insert(grant, drained);
        }
    }
    Ok(fleet)
}

/// Writes the ledger that `edit` returns, by compare-and-swap, and returns its other result.
pub async fn edit_ledger<T>(
    client: &Client,
    edit: impl Fn(&Fleet) -> Result<(Ledger, T), EditError>,
) -> anyhow::Result<T> {
    let mut objects = read(client).await?;
    for _ in 0..LEDGER_ATTEMPTS {
        let (ledger, outcome) = edit(&objects.fleet)?;
        match Request::planned(Write::Ledger(ledger.into()), &objects).send(client).await {
            Ok(_) => return Ok(outcome),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error).context("cannot write the ledger"),
        }
        // Only the ledger is read again, since it would change while a large fleet was being listed.
        let keep = |object| Some(objects.insert(Kind::Ledger, object));
        client::list(&Kind::Ledger.api(client), "", keep).await?;
    }
    bail!("the ledger keeps changing; try again")
}

/// Returns the object as it is stored afterwards.
pub async fn patch_spec(
    client: &Client,
    kind: Kind,
    name: &str,
    spec: Value,
) -> anyhow::Result<Object> {
    let patch = Patch::Merge(json!({"spec": spec}));
    call(kind.api(client).patch(name, &PatchParams::default(), &patch))
        .await
        .with_context(|| format!("cannot change {name}"))
}

/// The name that the API server knows the operator by, or else the local one.
pub async fn user(client: &Client) -> String {
    let api = Api::<SelfSubjectReview>::all(client.clone());
    let review = call(api.create(&PostParams::default(), &SelfSubjectReview::default())).await;
    let name = review.ok().and_then(|review| review.status?.user_info?.username);
    name.unwrap_or_else(author::user)
}
