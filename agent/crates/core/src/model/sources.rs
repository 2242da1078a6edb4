use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::document::or_default;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SourceSettings {
    /// In the format of Docker's `config.json`, which an image pull secret also has.
    pub auth_file: Option<PathBuf>,
    /// Trusted besides the host's own authorities.
    pub ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub plain_http: Vec<String>,
    #[serde(rename = "maxSizeMiB")]
    pub max_size_mib: u64,
}

impl Default for SourceSettings {
    fn default() -> Self {
        Self { auth_file: None, ca_file: None, plain_http: Vec::new(), max_size_mib: 20 << 10 }
    }
}
