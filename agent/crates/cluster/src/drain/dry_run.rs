//! Lists the pods and disruption budgets that would block drains, for `agent fleet plan`.

use std::collections::BTreeMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::selection::Drain;
use nodekeeper_core::planner::drain::{self, ExhaustedBudget};

use crate::client::{self, Error};
use crate::pod_object;

/// Why each node's drain would be blocked, for the nodes that `would_drain` picks.
pub async fn blocked_nodes(
    client: &Client,
    settings: &Drain,
    would_drain: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, String>, Error> {
    let budgets = client::list(&Api::all(client.clone()), "", if_exhausted).await?;
    let blocked = |object| {
        let node = pod_object::node_name(&object).filter(|node| would_drain(node))?.to_owned();
        Some((node, drain::would_block(&pod_object::read(object), settings, &budgets)?))
    };
    let nodes = client::list(&Api::all(client.clone()), pod_object::ACTIVE, blocked).await?;
    Ok(nodes.into_iter().collect())
}

fn if_exhausted(budget: PodDisruptionBudget) -> Option<ExhaustedBudget> {
    if budget.status.as_ref()?.disruptions_allowed != 0 {
        return None;
    }
    let namespace = budget.namespace()?;
    let name = budget.name_any();
    let selector =
        serde_json::to_value(budget.spec?.selector?).and_then(serde_json::from_value).ok()?;
    Some(ExhaustedBudget { namespace, name, selector })
}
