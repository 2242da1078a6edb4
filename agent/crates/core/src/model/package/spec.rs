//! A package as a Rollout describes it.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::origin::Origin;
use super::secret::{SecretEnv, SourceFields};
use crate::model::document::{or_default, present, without_nulls};
use crate::model::names::{EnvName, EnvValue, FileName, Name, Script, ServiceName, Version};
use crate::model::period::Period;
use crate::text;

/// The limit on packages in a Rollout. It keeps the journal small, which lists every stage of a job.
pub const MAX_PACKAGES: usize = 100;
pub const DEFAULT_ATTEMPTS: u32 = 3;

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
    #[serde(
        default,
        deserialize_with = "without_nulls",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    #[schemars(with = "BTreeMap<String, String>")]
    pub env: BTreeMap<EnvName, EnvValue>,
    /// Variables that the node reads from a Secret or a file when a step starts. No change runs a stage.
    #[serde(
        default,
        deserialize_with = "without_nulls",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    #[schemars(with = "BTreeMap<String, SourceFields>")]
    pub secret_env: SecretEnv,
    #[serde(
        default,
        deserialize_with = "without_nulls",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    #[schemars(with = "BTreeMap<String, String>")]
    pub config: BTreeMap<FileName, String>,
    /// The time limit for each step. The default is 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) timeout: Option<Period>,
    /// What becomes of a stage's script at its timeout. The default is kill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_timeout: Option<OnTimeout>,
    /// How many times a failing stage is tried. The default is 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) attempts: Option<NonZeroU32>,
    #[serde(default)]
    pub if_killed: IfKilled,
    #[serde(default)]
    pub drain: bool,
    #[serde(default)]
    pub uninstall: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<Interrupt>,
    /// The interrupt for a change to each config key. `*` in a key stands for any text.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub config_interrupts: BTreeMap<String, Interrupt>,
    /// A script that changes nothing. It exits 0 if there is work to do, and 1 if there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needed: Option<Script>,
    /// A folder or an image that holds the stages, in place of `stages`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Origin>,
    #[serde(default, deserialize_with = "or_default")]
    pub stages: Stages,
}

impl Package {
    /// A package with no stages, and the default for every other field.
    pub fn empty(name: Name, version: Version) -> Self {
        Self {
            name,
            version,
            depends_on: Vec::new(),
            env: BTreeMap::new(),
            secret_env: BTreeMap::new(),
            config: BTreeMap::new(),
            timeout: None,
            on_timeout: None,
            attempts: None,
            if_killed: IfKilled::default(),
            drain: false,
            uninstall: false,
            interrupt: None,
            config_interrupts: BTreeMap::new(),
            needed: None,
            source: None,
            stages: Stages::default(),
        }
    }

    pub fn limited_to(self, attempts: NonZeroU32, timeout: Period) -> Self {
        Self { attempts: Some(attempts), timeout: Some(timeout), ..self }
    }

    pub fn timeout(&self) -> Period {
        self.timeout.unwrap_or(Period::minutes(60))
    }

    pub fn attempts(&self) -> u32 {
        self.attempts.map_or(DEFAULT_ATTEMPTS, NonZeroU32::get)
    }

    /// A digest of `env` and `config`. It changes exactly when the package must be configured again.
    pub fn settings_digest(&self) -> String {
        text::digest(&serde_json::to_string(&(&self.env, &self.config)).unwrap_or_default())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfKilled {
    #[default]
    Rerun,
    Hold,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnTimeout {
    #[default]
    Kill,
    Wait,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.type == 'service') == (has(self.services) && size(self.services) > 0)",
    "message": "a service interrupt needs services, and no other takes any",
}]))]
pub struct Interrupt {
    #[serde(rename = "type")]
    pub kind: InterruptKind,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceName>,
}

// The order matters: each kind makes those after it unnecessary.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum InterruptKind {
    Reboot,
    Service,
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Stages {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub prepare: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub apply: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub config: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub post_interrupt: Option<Scripts>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub uninstall: Option<Scripts>,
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

/// A part of a job. All but `interrupt` and `verify` run a package's scripts.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Prepare,
    Apply,
    Upgrade,
    Config,
    Interrupt,
    PostInterrupt,
    Uninstall,
    Verify,
}

impl Stage {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_package_keeps_its_released_form_and_its_secrets_change_no_digest() {
        let released = r#"{"name":"p","version":"1","env":{"A":"b"},"ifKilled":"rerun","drain":false,"uninstall":false,"stages":{}}"#;
        let package: Package = serde_json::from_str(released).unwrap();
        assert_eq!(serde_json::to_string(&package).unwrap(), released);

        let secret_env = serde_json::from_value(json!({"T": {"file": "/t"}})).unwrap();
        let with_secret = Package { secret_env, ..package.clone() };
        let digest = text::digest(r#"[{"A":"b"},{}]"#);
        assert_eq!([package.settings_digest(), with_secret.settings_digest()], [&*digest; 2]);
    }
}
