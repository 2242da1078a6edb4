//! Finds NVML, and has it read every GPU.

use std::path::PathBuf;

use nodekeeper_core::health::gpu::facts::{NvmlDevice, NvmlFacts};
use nodekeeper_core::health::settings::HealthSettings;

use super::child::NvmlRunner;
use super::driver;
use crate::host::Host;
use crate::host::blocking::BlockingThread;

pub struct NvmlProbe {
    runner: NvmlRunner,
    searcher: BlockingThread,
    previous: NvmlFacts,
    /// The GPUs whose serial number and firmware versions need not be read again.
    known: Vec<NvmlDevice>,
}

impl NvmlProbe {
    pub fn new(lock_file: PathBuf) -> Self {
        Self {
            runner: NvmlRunner::new(lock_file),
            searcher: BlockingThread::default(),
            previous: NvmlFacts::default(),
            known: Vec::new(),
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
        let known: Vec<_> = self.known.iter().filter_map(|gpu| gpu.uuid.as_deref()).collect();
        let mut facts = match driver.libraries {
            Ok(libraries) => self.runner.read(&libraries, &known, timeout).await,
            Err(fault) => NvmlFacts::failed(fault),
        };
        facts.driver_comes_from_pod = driver.comes_from_pod;
        self.fill_in_known(&mut facts);
        facts.count_failures_since(&self.previous);
        self.previous.clone_from(&facts);
        facts
    }

    /// A GPU is asked again after any failure, since its driver is unloaded to update its firmware.
    fn fill_in_known(&mut self, facts: &mut NvmlFacts) {
        for gpu in &mut facts.devices {
            if let Some(known) = self.known.iter().find(|known| known.uuid == gpu.uuid) {
                gpu.serial.clone_from(&known.serial);
                gpu.readings.vbios.clone_from(&known.readings.vbios);
                gpu.readings.inforom.clone_from(&known.readings.inforom);
            }
        }
        let is_complete = |gpu: &&NvmlDevice| {
            let values = [&gpu.uuid, &gpu.serial, &gpu.readings.vbios, &gpu.readings.inforom];
            gpu.fault.is_none() && values.into_iter().all(Option::is_some)
        };
        self.known = facts.devices.iter().filter(is_complete).cloned().collect();
    }

    /// Has the next read ask for the firmware versions again, which maintenance may have changed.
    pub fn forget_firmware(&mut self) {
        self.known.clear();
    }

    /// Kills the NVML process of a read that was cancelled.
    pub async fn stop(&mut self) {
        self.runner.stop().await;
    }
}
