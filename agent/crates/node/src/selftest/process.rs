//! The process that runs the built-in test. No other code loads CUDA: a kernel cannot be cancelled,
//! and some errors last for as long as the process does.
//!
//! It reports a JSON line after each case, so its parent knows which one has hung.

use std::fs::DirEntry;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::selftest::measurement::{self, Case, Reading, Route, Stop, Test};
use serde::{Deserialize, Serialize};

use super::cuda::{self, Cuda, Gpu, PeerAccess};
use super::{load, topology};
use crate::host::parent::Parent;

/// The PTX compiler's libraries, each before those that need it. libcuda loads them by name alone. The
/// GPU operator's driver is not on the loader's path, and cannot be put there, since its folder has a
/// C library too.
const COMPILER: [&str; 4] = [
    "libnvidia-gpucomp.so.",
    "libnvidia-nvvm.so.",
    "libnvidia-nvvm70.so.",
    "libnvidia-ptxjitcompiler.so.",
];

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[arg(long)]
    library: PathBuf,
    #[arg(long)]
    sysfs: PathBuf,
    gpus: Vec<PciAddress>,
}

/// One line of output.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Initialised,
    /// Of the next case in the plan.
    Read(Reading),
    Stopped(Stop),
}

pub fn main(arguments: &Arguments) -> io::Result<()> {
    let parent = Parent::attach(c"agent-cuda")?;
    // After an error, the next GPU could fail for the same one and be blamed for it.
    if let Err(stop) = run(arguments, &parent) {
        parent.send(&Message::Stopped(stop));
    }
    Ok(())
}

fn run(Arguments { library, sysfs, gpus }: &Arguments, parent: &Parent) -> Result<(), Stop> {
    load_compiler_beside(library);
    let cuda = cuda::load(library).and_then(Cuda::bind).map_err(|error| {
        Stop::Other(format!("CUDA cannot be loaded: {error}; set `selfTest.cudaLibrary`"))
    })?;
    cuda.initialise()?;
    parent.send(&Message::Initialised);
    let mut node = Node { cuda: &cuda, sysfs, open: Vec::new() };
    for case in measurement::plan(gpus) {
        parent.send(&Message::Read(node.run(case)?));
    }
    Ok(())
}

/// Which of the libraries a driver has depends on its release, so none is required.
fn load_compiler_beside(library: &Path) {
    let folder = library.parent().and_then(|folder| folder.read_dir().ok());
    let files: Vec<_> = folder.into_iter().flatten().flatten().collect();
    for prefix in COMPILER {
        let is_part = |file: &&DirEntry| file.file_name().as_bytes().starts_with(prefix.as_bytes());
        files.iter().filter(is_part).for_each(|file| drop(cuda::load(&file.path())));
    }
}

struct Node<'a> {
    cuda: &'a Cuda,
    sysfs: &'a Path,
    open: Vec<(PciAddress, Gpu<'a>)>,
}

impl<'a> Node<'a> {
    fn run(&mut self, Case { test, gpu: address, peer }: Case) -> Result<Reading, Stop> {
        topology::move_beside(self.sysfs, address);
        let gpu = self.gpu(address);
        Ok(match test {
            Test::Cuda => self.start(address)?,
            Test::Memory => load::memory(gpu?)?,
            Test::Arithmetic => load::arithmetic(gpu?)?,
            Test::HostToGpu => load::host_to_gpu(gpu?)?,
            Test::GpuToHost => load::gpu_to_host(gpu?)?,
            Test::WithinGpu | Test::GpuToGpu => self.copy(address, peer)?,
        })
    }

    fn start(&mut self, address: PciAddress) -> Result<Reading, Stop> {
        let gpu = self.cuda.open(address)?;
        // NVML does not list the processes of other containers, but their memory shows.
        let (free, total) = gpu.memory()?;
        if free < total / 4 * 3 {
            return Err(Stop::Busy(address));
        }
        self.open.push((address, gpu));
        Ok(Reading::Started)
    }

    fn gpu(&self, address: PciAddress) -> Result<&Gpu<'a>, Stop> {
        let found = self.open.iter().find(|(open, _)| *open == address);
        found.map(|(_, gpu)| gpu).ok_or_else(|| Stop::Other(format!("{address} is not open")))
    }

    fn copy(&self, address: PciAddress, peer: Option<PciAddress>) -> Result<Reading, Stop> {
        let from = self.gpu(address)?;
        let Some(peer) = peer else { return Ok(load::gpu_to_gpu(from, from, None)?) };
        let to = self.gpu(peer)?;
        let Some(PeerAccess { rank, has_atomics }) = from.access_to(to)? else {
            let route = topology::pcie_route(self.sysfs, address, peer, false);
            return Ok(load::gpu_to_gpu(from, to, Some(route))?);
        };
        let route = if has_atomics {
            Route::Nvlink { rank }
        } else {
            topology::pcie_route(self.sysfs, address, peer, true)
        };
        // Access ends with each pair, since a GPU with no NVSwitch can have only eight peers at once.
        from.enable_access(to)?;
        let reading = load::gpu_to_gpu(from, to, Some(route))?;
        from.disable_access(to)?;
        Ok(reading)
    }
}
