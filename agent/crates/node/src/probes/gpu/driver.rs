//! Finds out, without calling it, whether there is an NVIDIA driver for NVML to talk to.
//!
//! NVML loads the kernel module if it is not loaded. That would undo an unload by an operator, or get
//! in the way of the pod that is installing another version.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::gpu::fault::NvmlFault;

use super::{bus, library};
use crate::host::Host;
use crate::host::root::Root;
use crate::probes::sysfs;

/// What the kubelet, or the GPU operator, leaves on a host.
const SIGNS_OF_PODS: [&str; 2] = ["var/lib/kubelet", "run/nvidia"];
/// GKE's installer pod leaves its files here, and loads the module again at each boot.
const GKE_ROOT: &str = "home/kubernetes/bin/nvidia";
const MODULE_STATE: &str = "module/nvidia/initstate";

pub struct Driver {
    /// The libraries to try, in order, or why NVML must not be started.
    pub libraries: Result<Vec<PathBuf>, NvmlFault>,
    pub comes_from_pod: bool,
    /// The inode of a file of the module. Sysfs gives it a new one each time that the module is loaded.
    pub load: Option<u64>,
}

/// `configured` is `health.nvmlLibrary`.
pub fn find(configured: Option<&Path>, host: &Host) -> Driver {
    let mut libraries = match configured {
        Some(path) => vec![path.to_owned()],
        None => library::search(&host.root),
    };
    let comes_from_pod = comes_from_pod(&libraries, host);
    let libraries = if is_loaded(host) {
        if configured.is_none() {
            // The loader's own search goes last: its path may lead to CUDA's stub.
            libraries.push(library::FILE.into());
        }
        Ok(libraries)
    } else if libraries.iter().all(|path| matches!(path.try_exists(), Ok(false))) {
        let name = configured.unwrap_or(library::FILE.as_ref()).display();
        Err(NvmlFault::NoLibrary(format!("{name} was not found")))
    } else if bus::read(&host.sysfs).gpus.is_empty() {
        // NVML does not load the module without a GPU on the bus. WSL shows GPUs through NVML alone.
        Ok(libraries)
    } else {
        Err(NvmlFault::DriverNotLoaded)
    };
    let load = host.sysfs.join(MODULE_STATE).metadata().ok().map(|file| file.ino());
    Driver { libraries, comes_from_pod, load }
}

fn is_loaded(host: &Host) -> bool {
    match sysfs::value(&host.sysfs.join(MODULE_STATE)) {
        Ok(state) => state == "live",
        // A sandbox may hide the modules, and show only the driver's own folder.
        Err(_) => host.procfs.join("driver/nvidia").is_dir(),
    }
}

fn comes_from_pod(libraries: &[PathBuf], host: &Host) -> bool {
    if libraries.is_empty() {
        return SIGNS_OF_PODS.iter().any(|path| Root(&host.root).find(path.as_ref()).is_some());
    }
    let is_of_pod = |folder: &Path| {
        [library::OPERATOR_ROOT, GKE_ROOT].iter().any(|root| folder.ends_with(root))
    };
    libraries.iter().any(|path| path.ancestors().any(is_of_pod))
}
