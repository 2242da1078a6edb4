//! Facts about the host itself.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub os: Option<String>,
    pub kernel: Option<String>,
    /// The DMI product name.
    pub product: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    /// The free space on the filesystem of the state folder.
    #[serde(rename = "stateFreeMiB")]
    pub state_free_mib: Option<u64>,
}
