//! Packages that come from a folder or an image, and how one is read together with its Rollout.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{IfKilled, Interrupt, Package, Stages};
use crate::model::document::or_default;
use crate::model::names::{EnvName, EnvValue, FileName, Name, Script, Version};
use crate::model::period::Period;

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
    /// With neither a tag nor a digest, the package's version is the tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

impl Origin {
    pub fn reference(
        image: &str,
        version: &Version,
    ) -> Result<oci_spec::distribution::Reference, String> {
        let is_pinned = image.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let text = if is_pinned { image.to_owned() } else { format!("{image}:{version}") };
        text.parse().map_err(|error| format!("`{text}` is not an image reference: {error}"))
    }

    pub fn validation_error(&self, version: &Version) -> Option<String> {
        match (&self.path, &self.image) {
            (Some(path), None) => {
                path.is_relative().then(|| "`source.path` must be absolute here".into())
            }
            (None, Some(image)) => Self::reference(image, version).err(),
            _ => Some("a `source` has either `path` or `image`".into()),
        }
    }
}

/// A `package.yaml`: the fields of a package that do not depend on its Rollout.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Manifest {
    /// Only for the reader. The Rollout names the package.
    pub name: Option<Name>,
    /// If it is given, it must be the Rollout's.
    pub version: Option<Version>,
    #[serde(deserialize_with = "or_default")]
    pub env: BTreeMap<EnvName, EnvValue>,
    #[serde(deserialize_with = "or_default")]
    pub config: BTreeMap<FileName, String>,
    pub timeout: Option<Period>,
    pub attempts: Option<NonZeroU32>,
    pub if_killed: IfKilled,
    pub drain: bool,
    pub interrupt: Option<Interrupt>,
    #[serde(deserialize_with = "or_default")]
    pub config_interrupts: BTreeMap<String, Interrupt>,
    pub needed: Option<Script>,
    #[serde(deserialize_with = "or_default")]
    pub stages: Stages,
}

/// Whose rules say which stages and interrupts a change calls for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Own,
    NodeWright,
}

/// What a fetch found. It is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    /// The folder, or the image with its digest.
    pub origin: String,
    pub dialect: Dialect,
    pub manifest: Manifest,
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

impl Package {
    /// With the manifest's fields wherever the Rollout is silent. Either may ask for more care.
    pub fn filled(&self, content: Option<&Content>) -> Self {
        fn over<K: Ord + Clone, V: Clone>(
            top: &BTreeMap<K, V>,
            base: &BTreeMap<K, V>,
        ) -> BTreeMap<K, V> {
            base.iter().chain(top).map(|(key, value)| (key.clone(), value.clone())).collect()
        }
        let Some(Content { manifest, .. }) = content.filter(|_| self.source.is_some()) else {
            return self.clone();
        };
        Self {
            env: over(&self.env, &manifest.env),
            config: over(&self.config, &manifest.config),
            timeout: self.timeout.or(manifest.timeout),
            attempts: self.attempts.or(manifest.attempts),
            if_killed: if self.if_killed == IfKilled::Hold {
                IfKilled::Hold
            } else {
                manifest.if_killed
            },
            drain: self.drain || manifest.drain,
            interrupt: self.interrupt.clone().or_else(|| manifest.interrupt.clone()),
            config_interrupts: over(&self.config_interrupts, &manifest.config_interrupts),
            needed: self.needed.clone().or_else(|| manifest.needed.clone()),
            stages: manifest.stages.clone(),
            ..self.clone()
        }
    }
}
