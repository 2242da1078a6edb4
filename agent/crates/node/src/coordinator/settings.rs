//! The settings for where a node's work and slots come from, and who drains it.

use std::path::PathBuf;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::model::period::Period;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Slurm {
    /// If Slurm knows the node by another name than we do.
    pub node_name: Option<String>,
    pub conf: Option<PathBuf>,
    /// Where `scontrol` and `squeue` are, if not on the daemon's PATH.
    pub bin_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FleetLock {
    pub url: BaseUrl,
    #[serde(default)]
    pub group: Group,
    /// The node's name, unless it is given.
    #[serde(default)]
    pub id: Option<String>,
    #[serde(default)]
    pub ca_file: Option<PathBuf>,
}

/// It ends with a slash, so that a path joined to it replaces nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BaseUrl(pub reqwest::Url);

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = reqwest::Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
        url.filter(|it| ["http", "https"].contains(&it.scheme()))
            .filter(|it| it.query().is_none() && it.fragment().is_none())
            .map(Self)
            .ok_or("expected an http or https URL with no query, such as https://locks.example/")
    }
}

impl From<BaseUrl> for String {
    fn from(url: BaseUrl) -> Self {
        url.0.into()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Group(pub String);

impl Default for Group {
    fn default() -> Self {
        Self("default".into())
    }
}

impl TryFrom<String> for Group {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-');
        (!text.is_empty() && text.chars().all(is_allowed))
            .then_some(Self(text))
            .ok_or("a group is made of letters, digits, dots and dashes")
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RebootRequired {
    pub sentinel: Option<PathBuf>,
    /// Exit code 0 means that a reboot is needed.
    pub command: Option<Argv>,
    /// `health.interval`, unless it is given.
    pub interval: Option<Period>,
}
