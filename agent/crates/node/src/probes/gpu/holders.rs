//! Finds the processes that hold the GPU driver open. NVML lists jobs, but not monitoring tools, so
//! this reads procfs.

use std::fs;
use std::path::Path;

use crate::host::files;

/// Each holder as `name (pid)`. A process that exits meanwhile, or cannot be read, is left out.
pub fn find(procfs: &Path) -> Vec<String> {
    let mut holders = Vec::new();
    for pid in files::numbered_entries(procfs) {
        let process = procfs.join(pid.to_string());
        if has_driver_open(&process)
            && let Ok(name) = fs::read(process.join("comm"))
        {
            holders.push(format!("{} ({pid})", String::from_utf8_lossy(&name).trim()));
        }
    }
    holders
}

fn has_driver_open(process: &Path) -> bool {
    let Ok(descriptors) = fs::read_dir(process.join("fd")) else { return false };
    descriptors
        .filter_map(|descriptor| fs::read_link(descriptor.ok()?.path()).ok())
        .any(|file| file.to_str().is_some_and(|path| path.starts_with("/dev/nvidia")))
}
