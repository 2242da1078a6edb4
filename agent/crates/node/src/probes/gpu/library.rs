//! Finds the host's NVML. It must match the loaded kernel module, so we never bring our own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::root::Root;

pub const FILE: &str = "libnvidia-ml.so.1";

/// Where the GPU operator's driver container shows its root, below the host's.
pub const OPERATOR_ROOT: &str = "run/nvidia/driver";

/// Where a driver may be installed, below the host's root. The last is the host's own packages.
const DRIVER_ROOTS: [&str; 2] = [OPERATOR_ROOT, ""];

const FOLDERS: [&str; 10] = [
    "usr/lib64",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "lib64",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
    "usr/lib",
    // GKE, on the host and where it is usually mounted.
    "home/kubernetes/bin/nvidia/lib64",
    "usr/local/nvidia/lib64",
    // Talos.
    "usr/local/glibc/usr/lib",
];

/// The libraries that the host has, in the order in which to try them. Each pass searches again, since
/// a driver can be installed or removed at any time.
pub fn search(host_root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for root in DRIVER_ROOTS.iter().filter_map(|root| Root(host_root).find(root.as_ref())) {
        for folder in FOLDERS.map(PathBuf::from).into_iter().chain(loader_folders(&root)) {
            if let Some(path) = Root(&root).find(&folder.join(FILE))
                && !found.contains(&path)
            {
                found.push(path);
            }
        }
    }
    found
}

/// The folders that `ld.so.conf` lists under `root`. In a pod, our own loader knows none of them.
fn loader_folders(root: &Path) -> Vec<PathBuf> {
    let read = |file: &PathBuf| fs::read_to_string(Root(root).find(file)?).ok();
    let mut folders = Vec::new();
    for config in loader_configs(root).iter().filter_map(read) {
        for line in config.lines() {
            let without_comment = line.split('#').next().unwrap_or_default();
            let folder = Path::new(without_comment.trim());
            if folder.is_absolute() && !folder.ends_with("stubs") {
                folders.push(folder.to_owned());
            }
        }
    }
    folders
}

/// The loader's config files, relative to `root`, in the order in which it usually reads them.
fn loader_configs(root: &Path) -> Vec<PathBuf> {
    let drop_ins = Path::new("etc/ld.so.conf.d");
    let names = Root(root).names(drop_ins).unwrap_or_default();
    let mut files: Vec<_> = names.iter().map(|name| drop_ins.join(name)).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
    files.sort();
    files.push("etc/ld.so.conf".into());
    files
}
