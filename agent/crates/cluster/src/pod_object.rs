//! Reads the few fields of a Kubernetes Pod that we use.

use k8s_openapi::api::core::v1::{self as core, Container};
use kube::ResourceExt;
use nodekeeper_core::model::pod::{self, GpuRequest, Owner, Phase, Placement, Pod};
use nodekeeper_core::model::selection::Toleration;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::gpus::Resources;
use nodekeeper_core::planner::taints;

use crate::node_object::gpu_resources;

/// A field selector for the pods that have a node and have not finished.
pub const ACTIVE: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
/// The kubelet puts this on the API server's copy of a static pod.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// A field selector for the pods of `node`.
pub fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

pub fn node_name(object: &core::Pod) -> Option<&str> {
    object.spec.as_ref()?.node_name.as_deref()
}

pub fn read(object: core::Pod) -> Pod {
    let (owner, placement) = (owner(&object), placement(&object));
    let requests_gpus = requested_gpus(&object).total() > 0;
    let core::Pod { metadata, spec, status } = object;
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let mut conditions = status.conditions.iter().flatten();
    Pod {
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        name_prefix: metadata.generate_name,
        uid: metadata.uid.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default(),
        owner,
        phase: match status.phase.as_deref() {
            Some("Pending") => Phase::Pending,
            Some("Succeeded" | "Failed") => Phase::Finished,
            _ => Phase::Running,
        },
        placement,
        grace_ends: metadata.deletion_timestamp.map(|time| Moment(time.0)),
        is_ready: conditions.any(|ready| ready.type_ == "Ready" && ready.status == "True"),
        has_empty_dir: spec.volumes.iter().flatten().any(|volume| volume.empty_dir.is_some()),
        // Only the claim itself says what kind of device it is for, so any may be for a GPU.
        asks_for_gpus: requests_gpus || spec.resource_claims.is_some_and(|all| !all.is_empty()),
    }
}

/// A toleration whose operator we do not know is dropped, and so tolerates nothing.
pub fn tolerations(spec: &core::PodSpec) -> Vec<Toleration> {
    let convert = |toleration| serde_json::from_value(serde_json::to_value(toleration).ok()?).ok();
    spec.tolerations.iter().flatten().filter_map(convert).collect()
}

fn placement(object: &core::Pod) -> Placement {
    // The scheduler's binding has no field manager, so only the pod's creator can own this field.
    let mut managed = object.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    if taints::tolerates_cordon(&object.spec.as_ref().map(tolerations).unwrap_or_default()) {
        Placement::ToleratesCordon
    } else if managed.any(|fields| fields.0.pointer("/f:spec/f:nodeName").is_some()) {
        Placement::NamesNode
    } else {
        Placement::Scheduled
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

/// What the pod requests of the device plugin. Under DRA it has ResourceClaims instead.
pub fn requested_gpus(object: &core::Pod) -> Resources {
    let Some(spec) = &object.spec else { return Resources::default() };
    let peak = |amount: fn(Resources) -> u64| {
        let of = |container| amount(gpus_of(container));
        let long_running = |container| GpuRequest::LongRunning(of(container));
        let init = spec.init_containers.iter().flatten().map(|container| {
            let is_sidecar = container.restart_policy.as_deref() == Some("Always");
            if is_sidecar { long_running(container) } else { GpuRequest::Init(of(container)) }
        });
        pod::requested_gpus(init.chain(spec.containers.iter().map(long_running)))
    };
    Resources { gpu: peak(|all| all.gpu), shared: peak(|all| all.shared), mig: peak(|all| all.mig) }
}

/// The API server requires a limit for a device, and that a request equals it.
fn gpus_of(container: &Container) -> Resources {
    gpu_resources(
        container.resources.iter().filter_map(|resources| resources.limits.as_ref()).flatten(),
    )
}
