//! Reads the facts about a cluster that the doctor judges. Each kind is listed separately, so that
//! one missing permission hides as little as possible.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use nodekeeper_cluster::cache::Objects;
use nodekeeper_cluster::client::{self, Error};
use nodekeeper_cluster::crd::definitions;
use nodekeeper_cluster::kind::Kind;
use nodekeeper_cluster::object::Object;
use nodekeeper_cluster::{clock, leases, pod_object};

use super::judge::{Facts, ListError};
use super::replacers::Replacers;
use super::workloads::Workload;

/// Fails only if the API server cannot be used at all.
pub async fn facts(client: &Client) -> Result<Facts, String> {
    let missing_crds = match missing_crds(client).await {
        Err(Error::Refused(status)) if status.code == 401 => {
            return Err("the API server does not accept these credentials".into());
        }
        Err(error @ (Error::Deadline | Error::Transport(_))) => return Err(error.to_string()),
        answered => answered.map_err(list_error("API groups")),
    };
    let mut objects = Objects::default();
    // Read the clock first, so that a slow list cannot make a heartbeat or a Lease look old.
    objects.fleet.now = clock::now();
    let leases = leases::list(client).await;
    let mut replacers = Replacers::default();
    let mut read = async |kind: Kind| {
        let keep = |object: Object| {
            if kind == Kind::Node {
                replacers.note(&object.metadata);
            }
            objects.insert(kind, object);
        };
        client::for_each(&kind.api(client), kind.fields(), keep).await
    };
    let nodes = read(Kind::Node).await.map_err(list_error("Nodes"));
    let states = read(Kind::NodeState).await.map_err(list_error("NodeStates"));
    // The slices only help to tell which nodes have GPUs, and many clusters have none.
    let _ = read(Kind::ResourceSlice).await;
    let daemon_set = |object: DaemonSet| workload(object.metadata, object.spec?.template);
    let deployment = |object: Deployment| {
        let spec = object.spec.filter(|spec| spec.replicas != Some(0))?;
        workload(object.metadata, spec.template)
    };
    Ok(Facts {
        missing_crds,
        leases: leases.map_err(list_error("Leases in every namespace")),
        fleet: objects.fleet,
        nodes,
        states,
        replacers,
        daemon_sets: (client::list(&Api::all(client.clone()), "", daemon_set).await)
            .map_err(list_error("DaemonSets in every namespace")),
        deployments: (client::list(&Api::all(client.clone()), "", deployment).await)
            .map_err(list_error("Deployments in every namespace")),
    })
}

/// Explains to the operator why `what` could not be listed.
fn list_error(what: &str) -> impl Fn(Error) -> ListError {
    move |error| {
        let (cause, fix) = if error.is_forbidden() {
            (format!("you may not list {what}"), "ask for that right, or use another user")
        } else if error.is_not_found() {
            (format!("there are no {what}"), "install the CRDs")
        } else {
            (format!("{what}: {error}"), "try again")
        };
        ListError { cause, fix }
    }
}

/// Uses API discovery, which needs no permission to read CRDs.
async fn missing_crds(client: &Client) -> Result<Vec<String>, Error> {
    let version = Kind::NodeState.resource().api_version;
    let served = match client::call(client.list_api_group_resources(&version)).await {
        Err(error) if error.is_not_found() => Vec::new(),
        other => other?.resources,
    };
    let wanted = definitions().into_iter().map(|crd| crd.spec.names.plural);
    Ok(wanted.filter(|plural| served.iter().all(|resource| resource.name != *plural)).collect())
}

/// `None` unless the workload is a rebooter or a driver, so that the others are not kept in memory.
fn workload(metadata: ObjectMeta, template: PodTemplateSpec) -> Option<Workload> {
    let pod = template.spec?;
    let workload = Workload {
        namespace: metadata.namespace?,
        name: metadata.name?,
        tolerations: pod_object::tolerations(&pod),
        images: pod.containers.into_iter().filter_map(|container| container.image).collect(),
        node_selector: pod.node_selector.unwrap_or_default(),
    };
    (workload.rebooter().is_some() || workload.driver().is_some()).then_some(workload)
}
