//! A revision: the packages that a Rollout had from one edit of them to the next.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node_state::Status;
use super::package::Package;
use super::time::Moment;
use crate::text;

/// On a Rollout, this promotes the revision whose [`Revision::id`] it holds.
pub const PROMOTED_ANNOTATION: &str = "nodekeeper.dev/promoted";

/// A revision as it is stored.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    #[serde(flatten)]
    pub revision: Revision,
    /// The Rollout's `spec.packages`, as JSON.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "the packages of a revision cannot be changed"},
    ]))]
    pub packages: String,
}

/// All that planning needs of a revision. The packages themselves are read only for a rollback.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Revision {
    pub rollout: String,
    /// The Rollout's generation when this was recorded.
    pub generation: i64,
    /// Each edit of the packages takes the next number, a rollback too.
    pub number: u64,
    pub created: Moment,
    /// A digest of the packages.
    pub digest: String,
    pub versions: Vec<PackageVersion>,
    pub promotion: Promotion,
    /// The Rollout had no canary when this was recorded, whatever it has been given since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub began_without_canary: bool,
    /// The revision before had halted the Rollout when this one replaced it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_halt: bool,
    /// The earlier revision that this one returns to. Those in between are withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_to: Option<u64>,
    /// The rollback that had withdrawn these packages before they were applied again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reapplied_after: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Promotion {
    /// The Rollout has no canary.
    NotNeeded,
    #[default]
    Awaited,
    Given,
}

/// What tells from a node's report whether it has one package of a revision.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PackageVersion {
    pub name: String,
    pub version: String,
    /// A digest of the package's `env` and `config`.
    pub settings: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub uninstall: bool,
}

impl Revision {
    /// The packages as a Rollout's first revision.
    pub fn first(rollout: &str, packages: &[Package]) -> Self {
        Self {
            rollout: rollout.to_owned(),
            number: 1,
            digest: text::digest(&to_json(packages)),
            versions: packages.iter().map(PackageVersion::of).collect(),
            ..Self::default()
        }
    }

    /// What a promotion names. Packages that come back after a rollback get a new id, so that the
    /// promotion which they had before does not count.
    pub fn id(&self) -> String {
        match self.reapplied_after {
            Some(rollback) => format!("{}-{rollback}", self.digest),
            None => self.digest.clone(),
        }
    }
}

impl Record {
    pub fn new(revision: Revision, packages: &[Package]) -> Self {
        Self { revision, packages: to_json(packages) }
    }

    /// Whether the packages are those that `revision` stands for.
    pub fn holds(&self, revision: &Revision) -> bool {
        text::digest(&self.packages) == revision.digest
    }
}

impl PackageVersion {
    fn of(package: &Package) -> Self {
        Self {
            name: package.name.to_string(),
            version: package.version.to_string(),
            settings: package.settings_digest(),
            uninstall: package.uninstall,
        }
    }

    /// Whether this is what the node last verified. While a job prepares to change the package, the
    /// node reports no settings for it, and the version alone decides.
    pub fn is_on(&self, status: &Status) -> bool {
        let mut packages = status.packages.iter();
        match packages.find(|package| package.name == self.name && package.installed.is_some()) {
            None => self.uninstall,
            Some(package) => {
                !self.uninstall
                    && package.installed.as_ref() == Some(&self.version)
                    && package.settings.as_ref().is_none_or(|settings| *settings == self.settings)
            }
        }
    }
}

impl std::fmt::Display for PackageVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.uninstall {
            write!(f, "{} uninstalled", self.name)
        } else {
            write!(f, "{} {}", self.name, self.version)
        }
    }
}

fn to_json(packages: &[Package]) -> String {
    serde_json::to_string(packages).unwrap_or_default()
}
