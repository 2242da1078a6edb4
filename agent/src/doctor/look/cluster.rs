//! Reads a cluster, each kind by itself, so that one missing right hides no more than it must.

use std::time::Duration;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use nodekeeper_cluster::cache::{Kind, Objects};
use nodekeeper_cluster::client::{self, Error};
use nodekeeper_cluster::clock;
use nodekeeper_cluster::controller::leader::LEASE_NAME;
use nodekeeper_cluster::crd::definitions;
use nodekeeper_core::model::time::Moment;

use crate::doctor::cluster::{Facts, Lease, Unseen};
use crate::doctor::workloads::Workload;

/// Fails only if the API server cannot be used at all.
pub async fn cluster(client: &Client) -> Result<Facts, String> {
    let missing_crds = match missing_crds(client).await {
        Err(Error::Refused(status)) if status.code == 401 => {
            return Err("the API server does not accept these credentials".into());
        }
        Err(error @ (Error::Deadline | Error::Transport(_))) => return Err(error.to_string()),
        answered => answered.map_err(unseen("API groups")),
    };
    let mut objects = Objects::default();
    // Taken first, so that a slow list cannot make a heartbeat or a Lease look old.
    objects.fleet.now = clock::now();
    let leases =
        client::list(&Api::all(client.clone()), &format!("metadata.name={LEASE_NAME}"), |it| {
            Some(lease(it))
        })
        .await;
    let mut read = async |kind: Kind| {
        let keep = |object| {
            objects.insert(kind, object);
            None::<()>
        };
        client::list(&kind.api(client), "", keep).await.map(drop)
    };
    let nodes = read(Kind::Node).await.map_err(unseen("Nodes"));
    let states = read(Kind::NodeState).await.map_err(unseen("NodeStates"));
    let daemon_set = |it: DaemonSet| workload(it.metadata, it.spec?.template);
    let deployment = |it: Deployment| {
        let spec = it.spec.filter(|spec| spec.replicas != Some(0))?;
        workload(it.metadata, spec.template)
    };
    Ok(Facts {
        missing_crds,
        leases: leases.map_err(unseen("Leases in every namespace")),
        fleet: objects.fleet,
        nodes,
        states,
        daemon_sets: (client::list(&Api::all(client.clone()), "", daemon_set).await)
            .map_err(unseen("DaemonSets in every namespace")),
        deployments: (client::list(&Api::all(client.clone()), "", deployment).await)
            .map_err(unseen("Deployments in every namespace")),
    })
}

fn unseen(what: &str) -> impl Fn(Error) -> Unseen {
    move |error| {
        let (cause, mend) = match &error {
            Error::Refused(status) if status.code == 403 => {
                (format!("you may not list {what}"), "ask for that right, or use another user")
            }
            _ if error.is_not_found() => (format!("there are no {what}"), "install the CRDs"),
            _ => (format!("{what}: {error}"), "try again"),
        };
        Unseen { cause, mend: mend.into() }
    }
}

/// By discovery, which needs no right to read CRDs.
async fn missing_crds(client: &Client) -> Result<Vec<String>, Error> {
    let version = Kind::NodeState.resource().api_version;
    let served = match client::call(client.list_api_group_resources(&version)).await {
        Err(error) if error.is_not_found() => Vec::new(),
        other => other?.resources,
    };
    let wanted = definitions().into_iter().map(|crd| crd.spec.names.plural);
    Ok(wanted.filter(|plural| served.iter().all(|it| it.name != *plural)).collect())
}

fn lease(lease: coordination::Lease) -> Lease {
    let spec = lease.spec.unwrap_or_default();
    let seconds = spec.lease_duration_seconds.and_then(|it| it.try_into().ok());
    Lease {
        namespace: lease.metadata.namespace.unwrap_or_default(),
        holder: spec.holder_identity.filter(|it| !it.is_empty()),
        renewed: spec.renew_time.or(spec.acquire_time).map(|it| Moment(it.0)).unwrap_or_default(),
        duration: Duration::from_secs(seconds.unwrap_or(0)),
    }
}

/// Only one that the doctor has a use for.
fn workload(metadata: ObjectMeta, template: PodTemplateSpec) -> Option<Workload> {
    let pod = template.spec?;
    // One with an operator that we do not know is taken to match nothing.
    let ours = |it| serde_json::from_value(serde_json::to_value(it).ok()?).ok();
    let workload = Workload {
        namespace: metadata.namespace?,
        name: metadata.name?,
        images: pod.containers.into_iter().filter_map(|it| it.image).collect(),
        node_selector: pod.node_selector.unwrap_or_default(),
        tolerations: pod.tolerations.into_iter().flatten().filter_map(ours).collect(),
    };
    (workload.rebooter().is_some() || workload.driver().is_some()).then_some(workload)
}
