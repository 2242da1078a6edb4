//! One pass over the hardware. Every read has a deadline.

use std::path::{Path, PathBuf};

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::gpu::{self, child::Runner};
use super::sysfs::Unreadable;
use super::{Facts, Settings, Snapshot, nic};
use crate::host::Host;

type SysfsFacts = (gpu::bus::Facts, nic::Facts);

pub struct Prober {
    pub(super) settings: Settings,
    host: Host,
    nvml: Runner,
    last_nvml: Option<gpu::NvmlFacts>,
    /// Kept while it is stuck in the kernel, so that no second thread joins it there.
    sysfs_reader: Option<JoinHandle<SysfsFacts>>,
}

impl Prober {
    pub fn new(settings: &Settings, host: &Host, state_dir: &Path) -> Self {
        Self {
            settings: settings.clone(),
            host: host.clone(),
            nvml: Runner::new(Self::lock_file(state_dir)),
            last_nvml: None,
            sysfs_reader: None,
        }
    }

    /// Every agent that can open this file takes turns at NVML.
    pub fn lock_file(state_dir: &Path) -> PathBuf {
        state_dir.join("nvml.lock")
    }

    /// Looks once, with no memory of earlier passes.
    pub async fn snapshot(mut self, use_nvml: bool) -> Snapshot {
        Snapshot::new(self.read(use_nvml).await, self.settings.expect)
    }

    /// If the caller drops this future, it must call [`Self::release_driver`].
    pub(super) async fn read(&mut self, use_nvml: bool) -> Facts {
        if use_nvml {
            let configured = self.settings.nvml_library.as_deref();
            let libraries = gpu::library::candidates(configured, &self.host.root);
            self.last_nvml = Some(self.nvml.read(&libraries, self.settings.timeout.get()).await);
        }
        let (bus, links) = self.read_sysfs().await;
        Facts {
            settling: self.host.since_boot().is_some_and(|up| up < self.settings.settle_after_boot),
            gpu: gpu::Facts { bus, nvml: self.last_nvml.clone(), paused: !use_nvml },
            links,
        }
    }

    pub(super) async fn release_driver(&mut self) {
        self.nvml.stop().await;
    }

    async fn read_sysfs(&mut self) -> SysfsFacts {
        // The answer to an earlier pass is not an answer to this one.
        self.sysfs_reader.take_if(|reader| reader.is_finished());
        let reader = self.sysfs_reader.get_or_insert_with(|| {
            let (sysfs, nics) = (self.host.sysfs.clone(), self.settings.expect.nics.clone());
            spawn_blocking(move || (gpu::bus::read(&sysfs), nic::read::read(&sysfs, &nics)))
        });
        if let Ok(Ok(facts)) = timeout(self.settings.timeout.get(), reader).await {
            self.sysfs_reader = None;
            return facts;
        }
        let unreadable = vec![Unreadable::new(&self.host.sysfs, "a read did not return")];
        let links = nic::Links { unreadable: unreadable.clone(), links: Vec::new() };
        (
            gpu::bus::Facts { unreadable, gpus: Vec::new() },
            nic::Facts { rdma: links.clone(), net: links },
        )
    }
}
