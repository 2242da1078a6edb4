//! The GPUs that a self-test is about, and whether they are free for it.

use std::collections::BTreeMap;

use super::measurement::Test;
use super::result::{Outcome, SETUP, TestResult};
use crate::health::gpu::bus::BusFacts;
use crate::health::gpu::facts::{NvmlDevice, NvmlFacts};
use crate::health::pci::PciAddress;
use crate::health::settings::HealthSettings;

/// A GPU, by each of the names that other programs know it by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TestedGpu {
    /// NVML's index, which `nvidia-smi` shows too.
    pub index: u32,
    pub pci: PciAddress,
    pub uuid: Option<String>,
    /// The number that is printed on the board, which the GPUs of one board may share.
    pub serial: Option<String>,
    /// The model.
    pub name: Option<String>,
}

/// The node's NVIDIA GPUs, apart from those that the config ignores.
pub struct Subjects {
    pub gpus: Vec<TestedGpu>,
    /// Why the built-in test leaves a GPU out, or has none to test.
    pub left_out: Vec<TestResult>,
}

impl Subjects {
    /// `product` is the machine's DMI product name.
    pub fn of(
        nvml: &NvmlFacts,
        bus: &BusFacts,
        settings: &HealthSettings,
        product: Option<&str>,
    ) -> Self {
        let models: Vec<_> = nvml.devices.iter().filter_map(|gpu| gpu.name.as_deref()).collect();
        let node = settings.for_node(&models, product);
        let is_ignored = |gpu: &NvmlDevice| {
            let mut names = gpu.pci.map(String::from).into_iter().chain(gpu.uuid.clone());
            names.any(|name| node.ignores_device(&name))
        };
        let unknown = |message: String| TestResult::new(Test::Cuda, Outcome::Unknown, message);
        let (mut gpus, mut left_out) = (Vec::new(), Vec::new());
        for pci in nvml.unlisted(bus).filter(|pci| !node.ignores_device(&pci.to_string())) {
            let cause = "it is on the PCI bus, but NVML does not list it";
            left_out.push(unknown(cause.into()).on(pci));
        }
        for gpu in nvml.devices.iter().filter(|gpu| !is_ignored(gpu)) {
            let NvmlDevice { index, uuid, serial, name, .. } = gpu.clone();
            gpus.extend(gpu.pci.map(|pci| TestedGpu { index, pci, uuid, serial, name }));
            let cause = match &gpu.fault {
                Some(fault) => format!("GPU {index} cannot be read: {}", fault.finding()),
                None if gpu.readings.has_mig() => "MIG is on, so CUDA cannot test all of it".into(),
                None => continue,
            };
            left_out.push(TestResult { device: gpu.pci.map(String::from), ..unknown(cause) });
        }
        if gpus.is_empty() && left_out.is_empty() {
            let cause = "there is no NVIDIA GPU to test; set `selfTest.builtIn` to false";
            left_out.push(unknown(cause.into()));
        }
        Self { gpus, left_out }
    }

    pub fn models(&self) -> BTreeMap<PciAddress, String> {
        self.gpus.iter().filter_map(|gpu| Some((gpu.pci, gpu.name.clone()?))).collect()
    }

    /// The GPUs that the built-in test can use.
    pub fn for_cuda(&self) -> Vec<TestedGpu> {
        let is_left_out = |gpu: &TestedGpu| {
            self.left_out.iter().any(|result| result.device == Some(gpu.pci.into()))
        };
        self.gpus.iter().filter(|gpu| !is_left_out(gpu)).cloned().collect()
    }
}

/// The result for a node whose NVIDIA GPUs may be in use, for all that NVML can say. Running work
/// outlives the library, as when a driver is upgraded under it.
pub fn unreadable(nvml: &NvmlFacts, bus: &BusFacts) -> Option<TestResult> {
    let fault = nvml.fault.as_ref()?;
    let has_gpus = bus.of_host().next().is_some();
    let message = format!("the GPUs cannot be listed: {}", fault.finding());
    has_gpus.then(|| TestResult::new(SETUP, Outcome::Unknown, message))
}

/// A GPU with more compute processes than the self-test's `own`. An ignored GPU counts too: its
/// user shares the host's memory and buses with the test.
pub fn busy_gpu(nvml: &NvmlFacts, own: u32) -> Option<PciAddress> {
    nvml.devices.iter().filter(|gpu| gpu.readings.processes > Some(own)).find_map(|gpu| gpu.pci)
}
