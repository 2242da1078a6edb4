//! `agent fleet quarantine` and `agent fleet release`

use anyhow::{Context, anyhow, ensure};
use kube::Client;
use nodekeeper_cluster::cache::{Kind, Objects};
use nodekeeper_cluster::controller::write::Request;
use nodekeeper_core::model::node_state::Spec;
use nodekeeper_core::model::quarantine::Decisions;
use nodekeeper_core::planner::Write;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::planner::protocol::edits::{self, EditError};
use nodekeeper_core::text::first_few;
use serde_json::json;

use super::cluster;
use crate::cli::output::Output;
use crate::cli::quarantine::{QuarantineTerms, ReleaseTerms};

const NODES_NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Arguments<Terms: clap::Args> {
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<String>,
    #[command(flatten)]
    terms: Terms,
}

pub async fn quarantine(
    client: &Client,
    Arguments { nodes, terms }: &Arguments<QuarantineTerms>,
    output: Output,
) -> anyhow::Result<()> {
    let author = terms.reason.given_by(cluster::user(client).await);
    decide(client, nodes, |fleet, node| edits::quarantine(fleet, node, author.clone())).await?;
    let whom = first_few(nodes.iter(), NODES_NAMED);
    output.say(&format!(
        "{whom}: quarantined until `agent fleet release`; jobs that have begun go on"
    ))
}

pub async fn release(
    client: &Client,
    Arguments { nodes, terms }: &Arguments<ReleaseTerms>,
    output: Output,
) -> anyhow::Result<()> {
    let author = terms.given_by(cluster::user(client).await);
    decide(client, nodes, |fleet, node| edits::release(fleet, node, &author, terms.force)).await?;
    let whom = first_few(nodes.iter(), NODES_NAMED);
    output.say(&format!("{whom}: released; a job that has failed must still be verified"))
}

/// Writes each node's decision to its NodeState. If one node is refused, none is changed.
async fn decide(
    client: &Client,
    nodes: &[String],
    decision: impl Fn(&Fleet, &str) -> Result<Decisions, EditError>,
) -> anyhow::Result<()> {
    let objects = cluster::read(client).await?;
    let decisions: Result<Vec<_>, _> =
        nodes.iter().map(|node| decision(&objects.fleet, node)).collect();
    for (node, decisions) in nodes.iter().zip(decisions?) {
        let stored = write(client, &objects, node, decisions).await?;
        ensure!(
            !stored.quarantine.is_empty(),
            "the cluster's CRDs are too old for a quarantine; upgrade the chart, or run `agent crds | kubectl apply -f -`"
        );
    }
    Ok(())
}

/// Returns the spec as it is stored. A Node whose agent has never run has no NodeState yet.
async fn write(
    client: &Client,
    objects: &Objects,
    node: &str,
    quarantine: Decisions,
) -> anyhow::Result<Spec> {
    let stored = if objects.fleet.states.contains_key(node) {
        cluster::patch_spec(client, Kind::NodeState, node, json!({"quarantine": quarantine}))
            .await?
    } else {
        let spec = Spec { quarantine, ..Spec::default() }.into();
        let create = Request::planned(Write::Spec { node: node.to_owned(), spec }, objects);
        let created = create.send(client).await.with_context(|| format!("cannot change {node}"))?;
        created.with_context(|| format!("the NodeState of {node} was not created"))?
    };
    stored.spec().map_err(|cause| anyhow!("the NodeState of {node} cannot be read: {cause}"))
}
