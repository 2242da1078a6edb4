//! A package's `source`: the folder or the image that it is fetched from.

use std::path::PathBuf;

#[cfg(feature = "remote")]
use oci_spec::distribution::Reference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::names::Version;

/// Where a package's scripts and files are.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.path) != has(self.image)", "message": "give path or image, not both"},
]))]
pub struct Origin {
    /// A folder on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// An OCI image. With neither a tag nor a digest, the package's version is the tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

impl Origin {
    /// Parses `image`. If it has neither a tag nor a digest, `version` is the tag.
    #[cfg(feature = "remote")]
    pub fn reference(image: &str, version: &Version) -> Result<Reference, String> {
        let is_pinned = image.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let text = if is_pinned { image.to_owned() } else { format!("{image}:{version}") };
        text.parse().map_err(|error| format!("`{text}` is not an image reference: {error}"))
    }

    pub(super) fn validate(&self, version: &Version) -> Result<(), String> {
        match (&self.path, &self.image) {
            (Some(path), None) if path.is_relative() => {
                Err("`source.path` must be absolute here".into())
            }
            (Some(_), None) => Ok(()),
            #[cfg(feature = "remote")]
            (None, Some(image)) => Self::reference(image, version).map(drop),
            #[cfg(not(feature = "remote"))]
            (None, Some(image)) => Err(format!(
                "version {version} of {image} cannot be pulled: {}",
                crate::text::NO_REMOTE_FEATURE
            )),
            _ => Err("a `source` has either `path` or `image`".into()),
        }
    }
}
