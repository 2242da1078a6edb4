//! What cannot change while a GPU stays under one driver, so that a routine pass need not ask again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::time::Uptime;

/// A GPU can be reset with new firmware between two passes, which leaves no other trace.
const MAX_AGE: Duration = Duration::from_mins(10);

/// The calls that are skipped on a GPU which has never supported them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Query {
    Architecture,
    TemperatureLimit,
    MemoryTemperatureLimit,
    MaxPcieLanes,
    Sram,
    Repair,
    Fabric,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Support {
    /// A query that fails for any reason but being unsupported is among these.
    pub queries: BTreeSet<Query>,
    /// No NVLink with this number or a higher one has answered.
    pub nvlinks: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Labels {
    pub name: Option<String>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub inforom: Option<String>,
}

/// Whether ECC and MIG are on. A reset can switch them, and with them what the GPU supports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Modes {
    pub ecc: Option<bool>,
    pub mig: Option<bool>,
}

/// It holds only for the same `uuid`, `driver_version` and `modes`, which each pass reads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KnownGpu {
    pub uuid: String,
    pub driver_version: String,
    pub modes: Modes,
    pub labels: Labels,
    pub constants: BTreeMap<Query, u64>,
    pub support: Support,
}

#[derive(Default)]
pub struct KnownGpus {
    /// The GPUs that the last pass read to the end.
    gpus: Vec<KnownGpu>,
    /// By UUID. What a GPU has once answered is asked at every pass, so a loss and its end both show.
    ever_supported: BTreeMap<String, Support>,
    read_in_full_at: Uptime,
    driver_load: Option<u64>,
}

impl KnownGpus {
    /// What the pass that starts `now` may rely on. It is forgotten unless that pass adds it again.
    /// `driver_load` differs each time that the kernel module is loaded.
    pub fn take(&mut self, now: Uptime, driver_load: Option<u64>) -> Vec<KnownGpu> {
        if driver_load != self.driver_load || now.since(self.read_in_full_at) >= MAX_AGE {
            self.forget();
        }
        if self.gpus.is_empty() {
            (self.read_in_full_at, self.driver_load) = (now, driver_load);
        }
        std::mem::take(&mut self.gpus)
    }

    pub fn add(&mut self, mut gpu: KnownGpu) {
        let ever = self.ever_supported.entry(gpu.uuid.clone()).or_default();
        ever.queries.append(&mut gpu.support.queries);
        ever.nvlinks = ever.nvlinks.max(gpu.support.nvlinks);
        gpu.support.clone_from(ever);
        self.gpus.push(gpu);
    }

    /// Has the next pass read everything.
    pub fn forget(&mut self) {
        self.gpus.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(minutes: u64) -> Uptime {
        Uptime(1) + Duration::from_mins(minutes)
    }

    #[test]
    fn a_gpu_is_read_in_full_after_ten_minutes_a_reload_or_a_pass_that_missed_it() {
        let mut known = KnownGpus::default();
        // The minute, the driver's load, whether the GPU is known, and whether the pass reads it.
        for (minute, load, is_known, is_read) in [
            (0, 7, false, true),
            (5, 7, true, true),
            (9, 7, true, true),
            (10, 7, false, true),
            (11, 7, true, true),
            (12, 8, false, true),
            (13, 8, true, false),
            (14, 8, false, true),
        ] {
            assert_eq!(!known.take(after(minute), Some(load)).is_empty(), is_known, "{minute}");
            if is_read {
                known.add(KnownGpu::default());
            }
        }
    }

    #[test]
    fn what_a_gpu_once_supported_is_never_skipped() {
        let support = Support { queries: [Query::Fabric].into(), nvlinks: 18 };
        let mut known = KnownGpus::default();
        known.add(KnownGpu { support: support.clone(), ..KnownGpu::default() });
        known.forget();
        known.add(KnownGpu::default());
        known.add(KnownGpu { uuid: "GPU-other".into(), ..KnownGpu::default() });
        let gpus = known.take(after(0), None).into_iter();
        assert!(gpus.map(|gpu| gpu.support).eq([support, Support::default()]));
    }
}
