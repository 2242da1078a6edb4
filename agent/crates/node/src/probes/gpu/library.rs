//! Finds the host's NVML. It must match the loaded kernel module, so we never bring our own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::root::Root;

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
    for root in DRIVER_ROOTS.iter().filter_map(|root| Root(host_root).find(root.as_ref())) {
        for folder in FOLDERS.map(PathBuf::from).into_iter().chain(loader_folders(&root)) {
            let path = Root(&root).find(&folder.join(FILE));
            found.extend(path.filter(|path| !found.contains(path)));
        }
    }
    // The loader's own search goes last: its path may lead to CUDA's stub.
    found.push(FILE.into());
    found
}

/// The folders that the loader under `root` is told of. In a pod, our own loader knows none of them.
fn loader_folders(root: &Path) -> Vec<PathBuf> {
    let listed = Root(root).find("etc/ld.so.conf.d".as_ref()).and_then(|it| it.read_dir().ok());
    let mut files: Vec<_> = (listed.into_iter().flatten().flatten())
        .map(|entry| Path::new("etc/ld.so.conf.d").join(entry.file_name()))
        .filter(|file| file.extension().is_some_and(|it| it == "conf"))
        .collect();
    files.sort();
    files.push("etc/ld.so.conf".into());
    let read = |file: &PathBuf| fs::read_to_string(Root(root).find(file)?).ok();
    let text = files.iter().filter_map(read).collect::<Vec<_>>().join("\n");
    let entries = text.lines().filter_map(|line| Some(Path::new(line.split('#').next()?.trim())));
    entries.filter(|it| it.is_absolute() && !it.ends_with("stubs")).map(Path::to_owned).collect()
}
