//! Lists what `agent fleet nodes` is made from. It can do without all but the Nodes.

use std::collections::BTreeMap;

use kube::{Api, Client, ResourceExt};
use nodekeeper_core::model::selection::Toleration;
use nodekeeper_core::planner::explain::capacity::{NodeCapacity, Report, Row};
use nodekeeper_core::planner::explain::silence;
use nodekeeper_core::planner::gpus::Resources;
use nodekeeper_core::planner::quarantine;

use crate::cache::Objects;
use crate::client::{self, Error};
use crate::kind::Kind;
use crate::object::Object;
use crate::{clock, dra, node_object, pod_object};

pub async fn report(
    client: &Client,
    tolerations: &[Toleration],
    picks: impl Fn(&str) -> bool,
) -> Result<Report, Error> {
    let mut objects = Objects::default();
    for kind in [Kind::NodeState, Kind::ResourceSlice] {
        let insert = |object| drop(objects.insert(kind, object));
        unless_denied(client::for_each(&kind.api(client), kind.fields(), insert).await)?;
    }
    objects.fleet.now = clock::now();
    objects.fleet.nodes.retain(|name, _| picks(name));
    let requested = unless_denied(requested_gpus(client).await)?;
    let claimed = if objects.slices.is_empty() {
        None
    } else {
        unless_denied(dra::claimed_devices(client).await)?
    };
    let row = |mut object: Object| {
        let name = Some(object.name_any()).filter(|name| picks(name))?;
        let (mut node, status) = node_object::read(&mut object).ok()?;
        node.gpus.dra = objects.slices.gpus(&name);
        let reported = objects.fleet.states.get(&name).and_then(|state| state.status.as_ref());
        let capacity = NodeCapacity {
            is_ready: status.condition("Ready") == Some("True"),
            quarantine: quarantine::in_force(&objects.fleet, &name, &node),
            silent_since: silence::since(&objects.fleet, &name, &node),
            physical_gpus: node.gpus.physical(&node.labels, reported),
            requested: requested.as_ref().map(|all| all.get(&name).copied().unwrap_or_default()),
            free_under_dra: claimed.as_ref().map(|all| objects.slices.free_gpus(&name, all)),
            name,
            node,
        };
        Some(Row::new(capacity, tolerations))
    };
    Ok(Report::new(client::list(&Kind::Node.api(client), "", row).await?, &objects.fleet))
}

/// `None` if the user may not list the kind, or the cluster does not have it.
fn unless_denied<T>(listed: Result<T, Error>) -> Result<Option<T>, Error> {
    match listed {
        Err(error) if error.is_denied() => Ok(None),
        other => other.map(Some),
    }
}

/// What the pods of each node request, by the node's name.
async fn requested_gpus(client: &Client) -> Result<BTreeMap<String, Resources>, Error> {
    let mut requested = BTreeMap::<_, Resources>::new();
    let add = |pod| {
        if let Some(node) = pod_object::node_name(&pod) {
            *requested.entry(node.to_owned()).or_default() += pod_object::requested_gpus(&pod);
        }
    };
    client::for_each(&Api::all(client.clone()), pod_object::ACTIVE, add).await?;
    Ok(requested)
}
