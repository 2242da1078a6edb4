//! Where a GPU sits in the machine, by sysfs.

use std::path::{Path, PathBuf};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::selftest::measurement::Route;

use crate::probes::sysfs;

/// Moves this thread to the GPU's NUMA node, where its next memory is then allocated. Copies from
/// another node's memory are slower, and would count against the GPU.
pub fn move_beside(sysfs: &Path, gpu: PciAddress) {
    let Ok(list) = sysfs::value(&sysfs::pci_device(sysfs, gpu).join("local_cpulist")) else {
        return;
    };
    let mut cpus = CpuSet::new();
    for cpu in sysfs::ranges(&list).unwrap_or_default().into_iter().flatten().take(CpuSet::count())
    {
        let _ = cpus.set(cpu as usize);
    }
    // A cpuset may allow none of them, and the test then runs where it is.
    let _ = sched_setaffinity(Pid::from_raw(0), &cpus);
}

pub fn pcie_route(sysfs: &Path, from: PciAddress, to: PciAddress, has_peer_access: bool) -> Route {
    let folder = |gpu| sysfs::pci_device(sysfs, gpu);
    let [first, second]: [PathBuf; 2] =
        [from, to].map(|gpu| folder(gpu).canonicalize().unwrap_or_default());
    let shared = first.iter().zip(&second).take_while(|(one, other)| one == other);
    let is_bridge = |name: &str| name.parse::<PciAddress>().is_ok();
    let shared_bridges = shared.filter(|(name, _)| name.to_str().is_some_and(is_bridge)).count();
    let numa_node = |gpu| sysfs::value(&folder(gpu).join("numa_node")).ok();
    Route::Pcie {
        has_peer_access,
        shared_bridges,
        is_on_one_socket: numa_node(from) == numa_node(to),
    }
}
