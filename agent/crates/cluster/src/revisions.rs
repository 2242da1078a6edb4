//! How the object that records a revision is tied to its Rollout.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::ObjectMeta;
use nodekeeper_core::text::digest;

use crate::crd::Rollout;

/// Leaves room for the rest of a name, whose limit is 253.
const NAME_KEPT: usize = 200;

/// Two controllers pick the same name, so only one can create the object. It depends on the Rollout's
/// UID, so a Rollout that is made again inherits no revision.
pub fn name(rollout: &ObjectMeta, number: u64) -> String {
    let kept: String = rollout.name.iter().flat_map(|name| name.chars()).take(NAME_KEPT).collect();
    let uid = digest(rollout.uid.as_deref().unwrap_or_default());
    format!("{}-{uid:.8}-{number}", kept.trim_end_matches('.'))
}

/// With this, Kubernetes deletes a revision along with its Rollout.
pub fn owned_by(rollout: &ObjectMeta) -> OwnerReference {
    OwnerReference {
        api_version: Rollout::api_version(&()).into_owned(),
        kind: Rollout::kind(&()).into_owned(),
        name: rollout.name.clone().unwrap_or_default(),
        uid: rollout.uid.clone().unwrap_or_default(),
        ..OwnerReference::default()
    }
}
