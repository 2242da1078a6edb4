//! Finds the host's NVML. It must match the loaded kernel module, so we never bring our own.

use std::fs;
use std::path::{Path, PathBuf};

const FILE: &str = "libnvidia-ml.so.1";

/// Under the host's root: the GPU operator's driver container, then the host's own packages.
const DRIVER_ROOTS: [&str; 2] = ["run/nvidia/driver", ""];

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

/// What to try, in order. It is worked out for each pass, since drivers come and go.
pub fn candidates(configured: Option<&Path>, host_root: &Path) -> Vec<PathBuf> {
    if let Some(path) = configured {
        return vec![path.to_owned()];
    }
    let mut found = Vec::new();
    for root in DRIVER_ROOTS.map(|root| host_root.join(root)) {
        for folder in FOLDERS {
            let path = resolve_inside(&root, root.join(folder).join(FILE));
            found.extend(path.filter(|path| !found.contains(path)));
        }
    }
    // The loader's own search goes last: its path may lead to CUDA's stub.
    found.push(FILE.into());
    found
}

/// Follows links as they would be followed with `root` as `/`.
fn resolve_inside(root: &Path, mut path: PathBuf) -> Option<PathBuf> {
    const MAX_LINKS: usize = 16;
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return fs::canonicalize(path).ok() };
        path = match target.strip_prefix("/") {
            Ok(from_root) => root.join(from_root),
            Err(_) => path.with_file_name(target),
        };
    }
    None
}
