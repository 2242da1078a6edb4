//! Reads tolerations from a file: a list of them, or the manifest of a pod or a workload.

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::taints;
use crate::model::document::{BadFile, Source, or_default, present};
use crate::model::selection::Toleration;

/// Every level of a manifest, down to the pod's spec, read with one shape.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Level {
    kind: Option<String>,
    spec: Option<Box<Self>>,
    template: Option<Box<Self>>,
    job_template: Option<Box<Self>>,
    #[serde(deserialize_with = "present")]
    tolerations: Option<Vec<Spanned<Toleration>>>,
    containers: Option<serde::de::IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    host_network: bool,
    /// The objects of the List that `kubectl get` prints.
    #[serde(deserialize_with = "or_default")]
    items: Vec<Self>,
}

impl Level {
    fn into_pod_spec(self) -> Option<Self> {
        if self.containers.is_some() || self.tolerations.is_some() {
            return Some(self);
        }
        self.spec.or(self.template).or(self.job_template)?.into_pod_spec()
    }
}

pub fn tolerations(source: &Source) -> Result<Vec<Toleration>, BadFile> {
    let shapes = source.documents::<serde_json::Value>()?;
    if shapes.iter().all(serde_json::Value::is_array) {
        return validated(source, source.documents::<Vec<_>>()?.into_iter().flatten());
    }
    let pod_of =
        |level: Level| Some((level.kind.as_deref() == Some("DaemonSet"), level.into_pod_spec()?));
    let unlist = |object: Level| if object.items.is_empty() { vec![object] } else { object.items };
    let objects = source.documents::<Level>()?.into_iter().flat_map(unlist);
    let pods: Vec<_> = objects.filter_map(pod_of).collect();
    let [(is_daemon_set, pod)] = <[_; 1]>::try_from(pods).map_err(|pods| {
        source.error(format!(
            "expected a list of tolerations or one workload, and found {} workloads",
            pods.len()
        ))
    })?;
    let mut tolerations = validated(source, pod.tolerations.unwrap_or_default())?;
    if is_daemon_set {
        taints::add_daemon_set_defaults(&mut tolerations, pod.host_network);
    }
    Ok(tolerations)
}

fn validated(
    source: &Source,
    all: impl IntoIterator<Item = Spanned<Toleration>>,
) -> Result<Vec<Toleration>, BadFile> {
    let check = |toleration: Spanned<Toleration>| match taints::validation_error(&toleration.value)
    {
        Some(error) => Err(source.error(error).at(Some(toleration.referenced))),
        None => Ok(toleration.value),
    };
    all.into_iter().map(check).collect()
}
