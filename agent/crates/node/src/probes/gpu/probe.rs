//! Finds NVML, and has it read every GPU.

use std::path::PathBuf;

use nodekeeper_core::health::gpu::facts::NvmlFacts;
use nodekeeper_core::health::gpu::known::KnownGpus;
use nodekeeper_core::health::settings::HealthSettings;

use super::child::NvmlRunner;
use super::driver;
use crate::host::blocking::BlockingThread;
use crate::host::{Host, clock};

pub struct NvmlProbe {
    runner: NvmlRunner,
    searcher: BlockingThread,
    previous: NvmlFacts,
    known: KnownGpus,
}

impl NvmlProbe {
    pub fn new(lock_file: PathBuf) -> Self {
        Self {
            runner: NvmlRunner::new(lock_file),
            searcher: BlockingThread::default(),
            previous: NvmlFacts::default(),
            known: KnownGpus::default(),
        }
    }

    /// A caller that drops this future must call [`Self::stop`].
    pub async fn read(&mut self, settings: &HealthSettings, host: &Host) -> NvmlFacts {
        let timeout = settings.timeout.get();
        let (configured, host) = (settings.nvml_library.clone(), host.clone());
        let find = move || driver::find(configured.as_deref(), &host);
        let Some(driver) = self.searcher.run_within(timeout, find).await else {
            return NvmlFacts::unread(
                "the search for its library is stuck; look for a dead mount in ld.so.conf, \
                 or set `health.nvmlLibrary`",
            );
        };
        let mut known = self.known.take(clock::uptime(), driver.load);
        let mut facts = match driver.libraries {
            Ok(libraries) => {
                let facts = self.runner.read(&libraries, &mut known, timeout).await;
                for gpu in known {
                    self.known.add(gpu);
                }
                facts
            }
            Err(fault) => NvmlFacts::failed(fault),
        };
        facts.driver_comes_from_pod = driver.comes_from_pod;
        facts.count_failures_since(&self.previous);
        self.previous.clone_from(&facts);
        facts
    }

    /// Has the next read ask for everything.
    pub fn forget_known(&mut self) {
        self.known.forget();
    }

    /// Kills the NVML process of a read that was cancelled.
    pub async fn stop(&mut self) {
        self.runner.stop().await;
    }
}
