//! What would hold up the drain of each node, before any has begun.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::selection::{Drain, Selector};

use super::pods;
use crate::client::{self, Error};

/// A disruption budget that allows no eviction now.
struct Spent {
    namespace: Option<String>,
    name: String,
    selector: Selector,
}

/// By node, for those that `is_drained` picks. A pod that is only to be waited for holds up nothing.
pub async fn obstacles(
    client: &Client,
    settings: &Drain,
    is_drained: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, String>, Error> {
    let spent = client::list(&Api::all(client.clone()), "", spent).await?;
    let on_node = |pod: Pod| {
        let node = pod.spec.as_ref()?.node_name.clone().filter(|it| is_drained(it))?;
        Some((node, obstacle(&pod, settings, &spent)?))
    };
    let running = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
    Ok(client::list(&Api::all(client.clone()), running, on_node).await?.into_iter().collect())
}

fn spent(budget: PodDisruptionBudget) -> Option<Spent> {
    let (namespace, name) = (budget.namespace(), budget.name_any());
    budget.status.filter(|it| it.disruptions_allowed == 0)?;
    let selector =
        serde_json::to_value(budget.spec?.selector?).and_then(serde_json::from_value).ok()?;
    Some(Spent { namespace, name, selector })
}

fn obstacle(pod: &Pod, settings: &Drain, spent: &[Spent]) -> Option<String> {
    if !pods::is_disturbed(pod) || pods::is_awaited(pod, settings) {
        return None;
    }
    let is_pending = pod.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Pending");
    let covers = |it: &&Spent| {
        !is_pending && it.namespace == pod.namespace() && it.selector.matches(pod.labels())
    };
    (pods::refusal(pod, settings).map(|cause| format!("a pod {cause}"))).or_else(|| {
        let Spent { namespace, name, .. } = spent.iter().find(covers)?;
        Some(format!("the disruption budget {}/{name} allows no eviction", namespace.as_deref()?))
    })
}
