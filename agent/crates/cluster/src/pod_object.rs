//! Reads the few fields of a Kubernetes Pod that we use.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self as core, Container};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use nodekeeper_core::model::pod::{self, GpuRequest, Owner, Phase, Pod};

use crate::node_object::parse_count;

/// A field selector for the pods that have a node and have not finished.
pub const ACTIVE: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
/// The kubelet puts this on the API server's copy of a static pod.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
const GPU: &str = "nvidia.com/gpu";

/// A field selector for the pods of `node`.
pub fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

pub fn node_name(object: &core::Pod) -> Option<&str> {
    object.spec.as_ref()?.node_name.as_deref()
}

pub fn read(object: core::Pod) -> Pod {
    let owner = owner(&object);
    let core::Pod { metadata, spec, status } = object;
    let volumes = spec.and_then(|spec| spec.volumes).unwrap_or_default();
    Pod {
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        uid: metadata.uid.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default(),
        owner,
        phase: match status.and_then(|status| status.phase).as_deref() {
            Some("Pending") => Phase::Pending,
            Some("Succeeded" | "Failed") => Phase::Finished,
            _ => Phase::Running,
        },
        is_terminating: metadata.deletion_timestamp.is_some(),
        has_empty_dir: volumes.iter().any(|volume| volume.empty_dir.is_some()),
    }
}

fn owner(object: &core::Pod) -> Owner {
    if object.annotations().contains_key(MIRROR_ANNOTATION) {
        return Owner::Node;
    }
    match object.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(controller) if controller.kind == "DaemonSet" => Owner::Node,
        Some(_) => Owner::Controller,
        None => Owner::Unmanaged,
    }
}

pub fn requested_gpus(object: &core::Pod) -> u64 {
    let Some(spec) = &object.spec else { return 0 };
    let long_running = |container| GpuRequest::LongRunning(gpus_of(container));
    let init = spec.init_containers.iter().flatten().map(|container| {
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        if is_sidecar { long_running(container) } else { GpuRequest::Init(gpus_of(container)) }
    });
    pod::requested_gpus(init.chain(spec.containers.iter().map(long_running)))
}

/// A container's request, which defaults to its limit.
fn gpus_of(container: &Container) -> u64 {
    let Some(resources) = &container.resources else { return 0 };
    let gpus = |list: Option<&BTreeMap<String, Quantity>>| parse_count(&list?.get(GPU)?.0);
    gpus(resources.requests.as_ref()).or(gpus(resources.limits.as_ref())).unwrap_or(0)
}
