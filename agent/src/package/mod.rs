//! The Rollout document, and the packages in it.

mod fleet_fields;
mod pacing;
mod rollout;
mod validate;
mod words;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use fleet_fields::{Drain, Effect, Labels, Selector, Share, Toleration, TolerationOperator};
pub use pacing::Strategy;
pub use rollout::{ApiVersion, Rollout, Spec, Verify, parse_rollouts};
pub use words::{EnvName, EnvValue, FileName, Name, Script, ServiceName, Version};

use crate::document::{Period, or_default, present};

/// Keeps the journal small, since it lists every stage of a job.
const MAX_PACKAGES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.dependsOn) || !(self.name in self.dependsOn)", "message": "a package cannot depend on itself"},
]))]
pub struct Package {
    pub name: Name,
    pub version: Version,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PACKAGES))]
    pub depends_on: Vec<Name>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub env: BTreeMap<EnvName, EnvValue>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub config: BTreeMap<FileName, String>,
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    #[serde(default = "default_attempts")]
    pub attempts: NonZeroU32,
    #[serde(default)]
    pub if_killed: IfKilled,
    #[serde(default)]
    pub drain: bool,
    #[serde(default)]
    pub uninstall: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<Interrupt>,
    #[serde(default, deserialize_with = "or_default")]
    pub stages: Stages,
}

impl Package {
    /// Changes exactly when the package would be configured again.
    pub fn settings_digest(&self) -> String {
        crate::text::digest(&serde_json::to_string(&(&self.env, &self.config)).unwrap_or_default())
    }
}

const fn default_timeout() -> Period {
    Period::minutes(60)
}

const fn default_attempts() -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(2)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfKilled {
    #[default]
    Rerun,
    Hold,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.type == 'service') == (has(self.services) && size(self.services) > 0)",
    "message": "a service interrupt needs services, and a reboot takes none",
}]))]
pub struct Interrupt {
    #[serde(rename = "type")]
    pub kind: InterruptKind,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InterruptKind {
    Reboot,
    Service,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Stages {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    prepare: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    apply: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    upgrade: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    config: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    post_interrupt: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    uninstall: Option<Scripts>,
}

impl Stages {
    pub fn get(&self, stage: Stage) -> Option<&Scripts> {
        match stage {
            Stage::Prepare => self.prepare.as_ref(),
            Stage::Apply => self.apply.as_ref(),
            Stage::Upgrade => self.upgrade.as_ref(),
            Stage::Config => self.config.as_ref(),
            Stage::PostInterrupt => self.post_interrupt.as_ref(),
            Stage::Uninstall => self.uninstall.as_ref(),
            Stage::Interrupt | Stage::Verify => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.run) || has(self.check)", "message": "a stage needs run, check or both"},
]))]
pub struct Scripts {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Script>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Script>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Prepare,
    Apply,
    Upgrade,
    Config,
    Interrupt,
    #[value(alias = "postInterrupt")]
    PostInterrupt,
    Uninstall,
    Verify,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
