//! A package's `secretEnv`, which says where each value is kept and never holds one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::names::EnvName;

pub type SecretEnv = BTreeMap<EnvName, SecretSource>;

/// Where the node reads a value when a step starts.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "SourceFields")]
pub enum SecretSource {
    Secret(SecretKey),
    File(PathBuf),
}

/// Either a Secret or a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub(super) struct SourceFields {
    /// A key of a Secret in the chart's namespace.
    secret: Option<SecretKey>,
    /// The absolute path of a file on the node.
    #[schemars(extend("pattern" = "^/"))]
    file: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    #[schemars(length(max = 253), extend("pattern" = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    #[schemars(length(max = 253), extend("pattern" = "^[-._a-zA-Z0-9]+$"))]
    pub key: String,
}

impl TryFrom<SourceFields> for SecretSource {
    type Error = String;

    fn try_from(fields: SourceFields) -> Result<Self, String> {
        match (fields.secret, fields.file) {
            (Some(SecretKey { name, .. }), None) if !is_secret_name(&name) => Err(format!(
                "`{name}` is not the name of a Secret: use lower-case letters, digits, `-` and `.`"
            )),
            (Some(SecretKey { key, .. }), None) if !is_key(&key) => Err(format!(
                "`{key}` is not a key of a Secret: use letters, digits, `-`, `_` and `.`"
            )),
            (Some(key), None) => Ok(Self::Secret(key)),
            (None, Some(path)) if path.is_absolute() => Ok(Self::File(path)),
            (None, Some(_)) => Err("a secret's `file` must be an absolute path".into()),
            _ => Err("give either `secret` or `file` for each variable of `secretEnv`".into()),
        }
    }
}

/// The name becomes a part of a URL, so it must not be able to lead to another object.
fn is_secret_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-.".contains(c))
}

fn is_key(key: &str) -> bool {
    (1..=253).contains(&key.len())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
