//! What the built-in test does, in order, and what its CUDA process reports of each part.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cuda_error::CudaError;
use crate::health::pci::PciAddress;

/// The names are public: a failure is the finding `selftest.NAME`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Test {
    Cuda,
    Memory,
    Arithmetic,
    HostToGpu,
    GpuToHost,
    WithinGpu,
    GpuToGpu,
}

impl Test {
    pub const COPIES: [Self; 4] =
        [Self::HostToGpu, Self::GpuToHost, Self::WithinGpu, Self::GpuToGpu];
    /// The copies come last, by when the load has raised the GPU's clocks and its link's speed.
    const UNDER_LOAD: [Self; 5] =
        [Self::Memory, Self::Arithmetic, Self::HostToGpu, Self::GpuToHost, Self::WithinGpu];
}

/// One test of one GPU, or one copy from it to a `peer`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub test: Test,
    pub gpu: PciAddress,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<PciAddress>,
}

impl Case {
    /// The GPU, and its peer if it has one.
    pub fn gpus(self) -> impl Iterator<Item = PciAddress> {
        std::iter::once(self.gpu).chain(self.peer)
    }

    pub fn involves(self, gpu: PciAddress) -> bool {
        self.gpus().any(|end| end == gpu)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peer {
            Some(peer) => write!(f, "{} from {} to {peer}", self.test, self.gpu),
            None => write!(f, "{} on {}", self.test, self.gpu),
        }
    }
}

/// The cases run one at a time, so that no two share a bus, and so that a hang names its GPU.
pub fn plan(gpus: &[PciAddress]) -> Vec<Case> {
    let alone = |test, gpu| Case { test, gpu, peer: None };
    let mut cases: Vec<_> = gpus.iter().map(|&gpu| alone(Test::Cuda, gpu)).collect();
    for &gpu in gpus {
        cases.extend(Test::UNDER_LOAD.map(|test| alone(test, gpu)));
    }
    for &gpu in gpus {
        let peers = gpus.iter().filter(|&&peer| peer != gpu);
        cases.extend(peers.map(|&peer| Case { test: Test::GpuToGpu, gpu, peer: Some(peer) }));
    }
    cases
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Reading {
    Started,
    Memory {
        tested_bytes: u64,
        total_bytes: u64,
        wrong_words: u64,
    },
    Arithmetic {
        multiprocessors: u32,
        /// Each result, with the ids of the multiprocessors that gave it.
        results: BTreeMap<u64, BTreeSet<u32>>,
    },
    Copy(Transfer),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    /// Of the fastest of several copies, in GB/s.
    pub bandwidth: f64,
    pub wrong_words: u64,
    /// Only between two GPUs.
    pub route: Option<Route>,
}

/// How two GPUs are connected. Only like routes can be expected to be equally fast.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Route {
    /// `rank` is CUDA's, and tells apart pairs with different numbers of links.
    Nvlink { rank: i32 },
    /// Without peer access, a copy passes through the host's memory.
    Pcie { has_peer_access: bool, shared_bridges: usize, is_on_one_socket: bool },
}

/// Why the CUDA process did not finish.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Cuda(CudaError),
    Hung(Duration),
    /// Another process is using this GPU.
    Busy(PciAddress),
    /// A cause that says nothing about the hardware.
    Other(String),
}

impl From<CudaError> for Stop {
    fn from(error: CudaError) -> Self {
        Self::Cuda(error)
    }
}

/// All that one CUDA process has reported.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurements {
    /// The driver has been initialised, so that a later stop is about one case.
    pub is_initialised: bool,
    /// In the order of the [`plan`].
    pub readings: Vec<Reading>,
    pub stop: Option<Stop>,
}
