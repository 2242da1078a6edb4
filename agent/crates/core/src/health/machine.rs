//! Facts about the host itself, and the check of its free disk space.

use serde::{Deserialize, Serialize};

use crate::model::check::Check;
use crate::model::finding::{Action, Finding};

/// Room for a job's journal and logs, many times over.
const MIN_FREE_MIB: u64 = 100;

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

impl Machine {
    pub(super) fn low_disk(&self) -> Option<Finding> {
        let free = self.state_free_mib.filter(|free| *free < MIN_FREE_MIB)?;
        Some(Finding::warning(
            Check::HostDisk,
            Action::Inspect,
            format!("{free} MiB is free under the state folder"),
        ))
    }
}
