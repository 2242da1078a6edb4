//! Facts about the host itself.

use std::path::Path;

use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::{Action, Finding, sysfs};

const MIB: u64 = 1 << 20;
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
    pub(super) fn read(sysfs: &Path, state_dir: &Path) -> Self {
        let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        // Only this one filesystem is asked: listing them all can hang on a dead network mount.
        let free = state_dir.ancestors().find_map(|folder| statvfs(folder).ok());
        Self {
            os: System::long_os_version().ok(),
            kernel: System::kernel_version().ok(),
            product: sysfs::value(&sysfs.join("class/dmi/id/product_name")).ok(),
            memory_mib: System::new_with_specifics(memory).ok().map(|it| it.total_memory() / MIB),
            state_free_mib: free
                .map(|it| it.blocks_available().saturating_mul(it.fragment_size()) / MIB),
        }
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        let free = self.state_free_mib.filter(|free| *free < LEAST_FREE_MIB)?;
        Some(Finding::warning(
            "host.disk",
            Action::Inspect,
            format!("{free} MiB is free under the state folder"),
        ))
    }
}
