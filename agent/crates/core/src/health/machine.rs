//! Facts about the host itself.

use serde::{Deserialize, Serialize};

use crate::model::finding::{Action, Finding};

/// Room for a job's journal and logs, many times over.
const LEAST_FREE_MIB: u64 = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub os: Option<String>,
    pub kernel: Option<String>,
    pub product: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    #[serde(rename = "stateFreeMiB")]
    pub state_free_mib: Option<u64>,
}

impl Machine {
    pub fn finding(&self) -> Option<Finding> {
        let free = self.state_free_mib.filter(|free| *free < LEAST_FREE_MIB)?;
        Some(Finding::warning(
            "host.disk",
            Action::Inspect,
            format!("{free} MiB is free under the state folder"),
        ))
    }
}
