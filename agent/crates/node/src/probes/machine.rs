//! Reads the facts about the host itself: its system, product name, memory and free disk space.

use std::path::Path;

use nix::sys::statvfs::statvfs;
use nodekeeper_core::health::machine::Machine;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::sysfs;

const MIB: u64 = 1 << 20;

pub fn read(sysfs: &Path, state_dir: &Path) -> Machine {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    // Only one filesystem is queried, since listing them all can hang on a dead network mount. The
    // state folder itself may not exist yet.
    let filesystem = state_dir.ancestors().find_map(|folder| statvfs(folder).ok());
    Machine {
        os: System::long_os_version().ok(),
        kernel: System::kernel_version().ok(),
        product: sysfs::value(&sysfs.join("class/dmi/id/product_name")).ok(),
        memory_mib: System::new_with_specifics(memory)
            .ok()
            .map(|system| system.total_memory() / MIB),
        state_free_mib: filesystem
            .map(|stats| stats.blocks_available().saturating_mul(stats.fragment_size()) / MIB),
    }
}
