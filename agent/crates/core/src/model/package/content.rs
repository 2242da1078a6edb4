//! What a fetch finds in a folder or an image, and how it is merged with the Rollout's own fields.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::secret::SecretEnv;
use super::spec::{IfKilled, Interrupt, OnTimeout, Package, Stages};
use crate::model::document::or_default;
use crate::model::names::{EnvName, EnvValue, FileName, Name, Script, Version};
use crate::model::period::Period;

/// A `package.yaml`: the fields of a package that do not depend on its Rollout.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Manifest {
    /// The name is ignored, since the Rollout names the package.
    pub name: Option<Name>,
    /// A version that is given must be the Rollout's.
    pub version: Option<Version>,
    #[serde(deserialize_with = "or_default")]
    pub env: BTreeMap<EnvName, EnvValue>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_env: SecretEnv,
    #[serde(deserialize_with = "or_default")]
    pub config: BTreeMap<FileName, String>,
    pub timeout: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_timeout: Option<OnTimeout>,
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

/// The format of a fetched package, which decides the stages and interrupts that a change needs.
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
    /// A copy with the fetched manifest's value for each field that the Rollout does not set. Either
    /// of the two can ask for `drain` or `ifKilled: hold`.
    pub fn filled(&self, content: Option<&Content>) -> Self {
        let (Some(_), Some(Content { manifest, .. })) = (&self.source, content) else {
            return self.clone();
        };
        // The Rollout's variable wins, whichever of the two maps each has it in.
        let mut env = merged(&manifest.env, &self.env);
        env.retain(|name, _| !self.secret_env.contains_key(name));
        let mut secret_env = merged(&manifest.secret_env, &self.secret_env);
        secret_env.retain(|name, _| !self.env.contains_key(name));
        Self {
            env,
            secret_env,
            config: merged(&manifest.config, &self.config),
            timeout: self.timeout.or(manifest.timeout),
            on_timeout: self.on_timeout.or(manifest.on_timeout),
            attempts: self.attempts.or(manifest.attempts),
            if_killed: match self.if_killed {
                IfKilled::Hold => IfKilled::Hold,
                IfKilled::Rerun => manifest.if_killed,
            },
            drain: self.drain || manifest.drain,
            interrupt: self.interrupt.clone().or_else(|| manifest.interrupt.clone()),
            config_interrupts: merged(&manifest.config_interrupts, &self.config_interrupts),
            needed: self.needed.clone().or_else(|| manifest.needed.clone()),
            stages: manifest.stages.clone(),
            ..self.clone()
        }
    }
}

fn merged<K: Ord + Clone, V: Clone>(
    defaults: &BTreeMap<K, V>,
    overrides: &BTreeMap<K, V>,
) -> BTreeMap<K, V> {
    let mut merged = defaults.clone();
    merged.extend(overrides.clone());
    merged
}
