//! Lists the pods and the Nodes that `agent fleet nodes` is made from.

use std::collections::BTreeMap;

use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::selection::Toleration;
use nodekeeper_core::planner::explain::capacity::{NodeCapacity, Report, Row};

use crate::cache::Kind;
use crate::client::{self, Error};
use crate::object::Object;
use crate::{node_object, pod_object};

/// The GPUs that the pods of each node request, by the node's name.
pub type RequestedGpus = BTreeMap<String, u64>;

pub async fn requested_gpus(client: &Client) -> Result<RequestedGpus, Error> {
    let mut requested = RequestedGpus::new();
    let add = |pod| {
        if let Some(node) = pod_object::node_name(&pod) {
            *requested.entry(node.to_owned()).or_default() += pod_object::requested_gpus(&pod);
        }
    };
    client::for_each(&Api::all(client.clone()), pod_object::ACTIVE, add).await?;
    Ok(requested)
}

/// `requested` is `None` if the pods could not be listed.
pub async fn report(
    client: &Client,
    tolerations: &[Toleration],
    requested: Option<&RequestedGpus>,
) -> Result<Report, Error> {
    let row = |mut object: Object| {
        let name = object.name_any();
        let (node, status) = node_object::read(&mut object).ok()?;
        let capacity = NodeCapacity {
            is_ready: status.condition("Ready") == Some("True"),
            allocatable_gpus: status.allocatable.gpus(),
            requested_gpus: requested.map(|by_node| by_node.get(&name).copied().unwrap_or(0)),
            name,
            node,
        };
        Some(Row::new(capacity, tolerations))
    };
    Ok(Report::new(client::list(&Kind::Node.api(client), "", row).await?))
}
