//! The GPUs that a self-test is about.

use crate::health::pci::PciAddress;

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
