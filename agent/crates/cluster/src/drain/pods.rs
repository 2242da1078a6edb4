//! Which pods a drain removes, waits for, or leaves. Pure.

use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use kube::ResourceExt;
use nodekeeper_core::model::selection::Drain;
use nodekeeper_core::planner::fleet::{Drained, PodCount};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// On the agent's pods and the controller's.
const OUR_LABEL: (&str, &str) = ("app.kubernetes.io/name", "nodekeeper");

pub fn title(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

pub fn has_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// Where the drain stands, and the pods to evict now. `own` is the controller's pod, if it has one.
pub fn assess<'a>(
    pods: impl IntoIterator<Item = &'a Pod>,
    settings: &Drain,
    own: Option<&str>,
) -> (Drained, Vec<&'a Pod>) {
    let mut leaving: Vec<_> = pods.into_iter().filter(|pod| !stays(pod, own)).collect();
    leaving.sort_by_key(|pod| title(pod));
    // Nothing is evicted while anything stands in the way, so the node can be given back untouched.
    if let Some(obstacle) = leaving.iter().find_map(|pod| obstacle(pod, settings)) {
        return (Drained::Obstructed(obstacle), Vec::new());
    }
    let drained = leaving.first().map_or(Drained::Yes, |pod| Drained::Soon(title(pod)));
    leaving.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    (drained, leaving)
}

pub fn count(pods: &[Pod], settings: &Drain) -> PodCount {
    PodCount {
        disturbed: pods.iter().filter(|it| is_disturbed(it)).count(),
        cannot_be_drained: pods.iter().any(|it| obstacle(it, settings).is_some()),
    }
}

fn controller_kind(pod: &Pod) -> Option<&str> {
    pod.owner_references().iter().find(|it| it.controller == Some(true)).map(|it| it.kind.as_str())
}

/// These belong to the node, and would only come back.
fn stays(pod: &Pod, own: Option<&str>) -> bool {
    controller_kind(pod) == Some("DaemonSet")
        || pod.annotations().contains_key(MIRROR_ANNOTATION)
        || pod.labels().get(OUR_LABEL.0).is_some_and(|name| name == OUR_LABEL.1)
        || own == Some(&title(pod))
}

/// Whether a drain would end work that is going on.
pub fn is_disturbed(pod: &Pod) -> bool {
    !stays(pod, None) && !has_finished(pod) && pod.metadata.deletion_timestamp.is_none()
}

pub fn is_awaited(pod: &Pod, settings: &Drain) -> bool {
    settings.wait_for.as_ref().is_some_and(|it| it.matches(pod.labels()))
}

/// Why the settings forbid its eviction.
pub fn refusal(pod: &Pod, settings: &Drain) -> Option<&'static str> {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    if !settings.evict_empty_dir && volumes.any(|volume| volume.empty_dir.is_some()) {
        Some("has an emptyDir volume, and drain.evictEmptyDir is not set")
    } else {
        (!settings.evict_unmanaged && controller_kind(pod).is_none())
            .then_some("has no controller, and drain.evictUnmanaged is not set")
    }
}

fn obstacle(pod: &Pod, settings: &Drain) -> Option<String> {
    let awaited = is_awaited(pod, settings).then_some("matches drain.waitFor, and has not ended");
    let cause = awaited.or_else(|| refusal(pod, settings)).filter(|_| is_disturbed(pod))?;
    Some(format!("pod {} {cause}", title(pod)))
}

/// Drops all that this file does not read. A drain may keep its pods for days.
pub fn keep_essentials(pod: &mut Pod) {
    pod.metadata.managed_fields = None;
    pod.annotations_mut().retain(|key, _| key == MIRROR_ANNOTATION);
    let mut volumes = pod.spec.take().and_then(|spec| spec.volumes).unwrap_or_default();
    volumes.retain(|volume| volume.empty_dir.is_some());
    volumes.shrink_to_fit();
    pod.spec = Some(PodSpec { volumes: Some(volumes), ..PodSpec::default() });
    pod.status = pod.status.take().map(|it| PodStatus { phase: it.phase, ..PodStatus::default() });
}
