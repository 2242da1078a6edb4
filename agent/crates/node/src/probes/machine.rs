//! Reads the facts about the host itself: its system, product name, memory and free disk space.

use std::path::Path;

use nodekeeper_core::health::machine::Machine;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::sysfs;
use crate::host::files;

const MIB: u64 = 1 << 20;

pub fn product(sysfs: &Path) -> Option<String> {
    sysfs::value(&sysfs.join("class/dmi/id/product_name")).ok()
}

pub fn read(sysfs: &Path, state_dir: &Path) -> Machine {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    Machine {
        os: System::long_os_version().ok(),
        kernel: System::kernel_version().ok(),
        product: product(sysfs),
        memory_mib: System::new_with_specifics(memory)
            .ok()
            .map(|system| system.total_memory() / MIB),
        // Only one filesystem is queried, since listing them all can hang on a dead network mount.
        state_free_mib: files::free_mib(state_dir),
    }
}
