//! Finds the `nvidia-smi` that belongs to the host's driver, and makes commands that run it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MsFlags, mount};

use crate::host::root::Root;
use crate::host::{self, enter, mounts};
use crate::probes::gpu::library::OPERATOR_ROOT;

pub const NAME: &str = "nvidia-smi";
const IN_DRIVER_CONTAINER: &str = "/usr/bin/nvidia-smi";
const GKE_PROGRAM: &str = "/home/kubernetes/bin/nvidia/bin/nvidia-smi";
const GKE_LIBRARIES: &str = "/home/kubernetes/bin/nvidia/lib64";

pub enum NvidiaSmi {
    /// In the GPU operator's driver container, which also has its libraries, and the socket of
    /// `nvidia-persistenced`.
    GpuOperator,
    OnPath(PathBuf),
    Gke,
}

impl NvidiaSmi {
    /// The GPU operator's driver goes first, as it does in the search for NVML.
    pub fn find(host_root: &Path) -> io::Result<Option<Self>> {
        let root = Root(host_root);
        if let Some(container) = root.find(OPERATOR_ROOT.as_ref())
            && Root(&container).program(IN_DRIVER_CONTAINER)?.is_some()
        {
            return Ok(Some(Self::GpuOperator));
        }
        match root.program(NAME)? {
            Some(path) => Ok(Some(Self::OnPath(path))),
            None => Ok(root.program(GKE_PROGRAM)?.map(|_| Self::Gke)),
        }
    }

    /// The host's path to the program.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::GpuOperator => format!("/{OPERATOR_ROOT}{IN_DRIVER_CONTAINER}").into(),
            Self::OnPath(path) => path.clone(),
            Self::Gke => GKE_PROGRAM.into(),
        }
    }

    /// The agent's own path to the program, with every symlink followed.
    pub(super) fn file(&self, host_root: &Path) -> Option<PathBuf> {
        Root(host_root).find(&self.path())
    }

    /// The driver container leaves sysfs out of the root that it shows to the host, and a reset needs
    /// it. So this process adds it, in a mount namespace of its own that the host never sees.
    pub(super) fn mount_sysfs(&self) -> io::Result<()> {
        let sysfs = container_root().join("sys");
        if !matches!(self, Self::GpuOperator) || sysfs.join("bus").exists() {
            return Ok(());
        }
        mounts::keep_from_host()?;
        let none = None::<&str>;
        Ok(mount(Some("/sys"), &sysfs, none, MsFlags::MS_REC | MsFlags::MS_BIND, none)?)
    }

    /// This process must be on the host.
    pub(super) fn command(&self) -> Command {
        match self {
            Self::GpuOperator => {
                let mut command = host::command(IN_DRIVER_CONTAINER);
                enter::on_exec(&mut command, &container_root());
                command
            }
            Self::OnPath(path) => host::command(path),
            Self::Gke => {
                let mut command = host::command(GKE_PROGRAM);
                command.env("LD_LIBRARY_PATH", GKE_LIBRARIES);
                command
            }
        }
    }
}

fn container_root() -> PathBuf {
    Path::new("/").join(OPERATOR_ROOT)
}
