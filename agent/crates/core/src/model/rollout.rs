//! Reads Rollouts from a file.

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_saphyr::{Location, Spanned};
use std::path::Path;

use super::document::{BadFile, Source, or_default};
use super::finding::Finding;
use super::names::Name;
use super::package::{MAX_PACKAGES, Package, validate};
use super::period::Period;
use super::selection::{Drain, Selector, Share, Toleration};
use super::strategy::{Compartment, MAX_COMPARTMENTS, Strategy};

/// What a Rollout asks of one node.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rollout {
    pub name: Name,
    pub verify: Verify,
    pub packages: Vec<Package>,
    /// The faults that it is to cure. `verify` fails while they last.
    #[serde(rename = "mends", default, skip_serializing_if = "Vec::is_empty")]
    pub repaired_faults: Vec<Finding>,
}

impl Rollout {
    pub fn package(&self, name: &Name) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == *name)
    }

    pub fn shared_package(&self, other: &Self) -> Option<&Name> {
        self.packages.iter().map(|package| &package.name).find(|name| other.package(name).is_some())
    }

    /// Checks what no single field can show.
    pub fn validate(&self) -> Result<(), validate::Flaw> {
        validate::packages(&self.packages)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verify {
    #[default]
    Hardware,
    Checks,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "apiVersion")]
    _api_version: ApiVersion,
    #[serde(rename = "kind")]
    _kind: Kind,
    metadata: Metadata,
    spec: Spec<Spanned<Package>>,
    /// Present in what `kubectl get` prints.
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
}

#[derive(Deserialize)]
pub enum ApiVersion {
    #[serde(rename = "nodekeeper.dev/v1alpha1")]
    V1Alpha1,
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

/// What to install, on which nodes, and how many of them may be out of service at once.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec<P = Package> {
    /// Empty selects every node.
    #[serde(default, deserialize_with = "or_default")]
    pub node_selector: Selector,
    #[serde(default, deserialize_with = "or_default")]
    #[schemars(length(max = 100))]
    pub tolerations: Vec<Toleration>,
    /// How many of its nodes may hold a slot at once.
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Share,
    /// With none, a slot that is freed is refilled at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    #[serde(default, deserialize_with = "or_default")]
    #[schemars(length(max = MAX_COMPARTMENTS))]
    pub compartments: Vec<Compartment>,
    /// A Rollout with a higher one goes first, on a node and for a slot. It revokes nothing.
    #[serde(default)]
    pub priority: i32,
    /// Failed or lost nodes that may be set aside before the rollout halts.
    #[serde(default)]
    pub failure_limit: u32,
    /// A slot holder that is silent for longer is lost.
    #[serde(default = "default_return_within")]
    pub return_within: Period,
    /// No node starts while this is set. Jobs that have begun go on.
    #[serde(default)]
    pub paused: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub drain: Drain,
    #[serde(default)]
    pub verify: Verify,
    #[schemars(length(max = MAX_PACKAGES))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub packages: Vec<P>,
}

const fn default_return_within() -> Period {
    Period::minutes(30)
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            node_selector: Selector::default(),
            tolerations: Vec::new(),
            budget: Share::default(),
            strategy: None,
            compartments: Vec::new(),
            priority: 0,
            failure_limit: 0,
            return_within: default_return_within(),
            paused: false,
            drain: Drain::default(),
            verify: Verify::default(),
            packages: Vec::new(),
        }
    }
}

/// Every Rollout in the file, or the first error in any of them. A relative `source.path` is taken
/// from `folder`.
pub fn parse_rollouts(source: &Source, folder: &Path) -> Result<Vec<Rollout>, BadFile> {
    let mut rollouts: Vec<Rollout> = Vec::new();
    for Document { metadata: Metadata { name }, spec, .. } in source.documents()? {
        if rollouts.iter().any(|earlier| earlier.name == name.value) {
            let cause = format!("duplicate Rollout name `{}`", name.value);
            return Err(source.error(cause).at(Some(name.referenced)));
        }
        let (places, mut packages): (Vec<Location>, Vec<_>) =
            spec.packages.into_iter().map(|package| (package.referenced, package.value)).unzip();
        for path in packages.iter_mut().filter_map(|it| it.source.as_mut()?.path.as_mut()) {
            // Collecting the components drops each `.`.
            *path = folder.join(&path).components().collect();
        }
        let rollout = Rollout {
            name: name.value,
            verify: spec.verify,
            packages,
            repaired_faults: Vec::new(),
        };
        rollout.validate().map_err(|flaw| {
            let place = places.get(flaw.package).copied().unwrap_or(name.referenced);
            source.error(flaw).at(Some(place))
        })?;
        // Each would undo the other, at every `apply` of the file.
        if let Some((other, shared)) =
            rollouts.iter().find_map(|it| Some((it, it.shared_package(&rollout)?)))
        {
            let cause = format!("the package `{shared}` is also in the Rollout `{}`", other.name);
            return Err(source.error(cause).at(Some(name.referenced)));
        }
        rollouts.push(rollout);
    }
    if rollouts.is_empty() {
        return Err(source.error("the file holds no Rollout"));
    }
    Ok(rollouts)
}
