//! Reads the Rollouts of a file that is given to `agent apply`.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::document::{BadFile, Source};
use super::names::Name;
use super::package::{Origin, Package};
use super::rollout::{ApiVersion, Rollout, Spec};

/// A Rollout as it is written in a file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: Kind,
    metadata: Metadata,
    spec: Spec<Spanned<Package>>,
    /// Accepted so that the output of `kubectl get` can be applied.
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
}

#[derive(Deserialize)]
enum Kind {
    Rollout,
}

/// Kubernetes keeps many more keys here, and none of them matters to a node.
#[derive(Deserialize)]
struct Metadata {
    name: Spanned<Name>,
}

/// Returns every Rollout in the file, or the first error in any of them. A relative `source.path`
/// starts at `folder`.
pub fn parse_rollouts(source: &Source, folder: &Path) -> Result<Vec<Rollout>, BadFile> {
    let mut rollouts: Vec<Rollout> = Vec::new();
    let (plain, lists) = source.split_lists()?;
    let mut documents: Vec<Document> = plain.documents()?;
    documents.extend(lists.list_items()?);
    documents.sort_by_key(|document| document.metadata.name.referenced.line());
    for Document { metadata: Metadata { name }, spec, .. } in documents {
        let error_at_name = |cause: String| source.error(cause).at(Some(name.referenced));
        if rollouts.iter().any(|earlier| earlier.name == name.value) {
            return Err(error_at_name(format!("duplicate Rollout name `{}`", name.value)));
        }
        let locations: Vec<_> = spec.packages.iter().map(|package| package.referenced).collect();
        let packages = spec.packages.into_iter().map(|package| package.value);
        let rollout = Rollout {
            name: name.value.clone(),
            verify: spec.verify,
            packages: packages.map(|package| resolve_source_path(package, folder)).collect(),
            repaired_faults: Vec::new(),
            include_quarantined: spec.include_quarantined,
            self_test: spec.self_test,
        };
        if let Err(error) = rollout.validate() {
            let location = locations.get(error.package).copied().unwrap_or(name.referenced);
            return Err(source.error(error).at(Some(location)));
        }
        // Two Rollouts with one package would undo each other at every `apply` of the file.
        for earlier in &rollouts {
            if let Some(shared) = earlier.shared_package(&rollout) {
                let other = &earlier.name;
                let cause = format!("the package `{shared}` is also in the Rollout `{other}`");
                return Err(error_at_name(cause));
            }
        }
        rollouts.push(rollout);
    }
    if rollouts.is_empty() {
        return Err(source.error("the file holds no Rollout"));
    }
    Ok(rollouts)
}

fn resolve_source_path(mut package: Package, folder: &Path) -> Package {
    if let Some(Origin { path: Some(path), .. }) = &mut package.source {
        // Collecting the components drops each `.`.
        *path = folder.join(&path).components().collect();
    }
    package
}
