//! The processes that hold the GPU driver open. NVML lists jobs, but not monitors.

use std::fs;
use std::path::Path;

use crate::host::files;

/// Each as `name (pid)`.
pub fn find(procfs: &Path) -> Vec<String> {
    let holder = |pid: u64| {
        let process = procfs.join(pid.to_string());
        let mut open = fs::read_dir(process.join("fd"))
            .ok()?
            .filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        open.find(|file| file.to_str().is_some_and(|it| it.starts_with("/dev/nvidia")))?;
        Some(format!(
            "{} ({pid})",
            String::from_utf8_lossy(&fs::read(process.join("comm")).ok()?).trim()
        ))
    };
    files::numbered_entries(procfs).into_iter().filter_map(holder).collect()
}
