//! What the error codes of CUDA's driver API say about the hardware.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaError {
    /// The function that returned the error.
    pub call: String,
    pub code: u32,
    /// The driver's own name for the code.
    pub name: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// An uncorrectable error, or a crash of a kernel that is known to be correct.
    Fault,
    FabricNotReady,
    /// The driver gives no cause, and a second try often works.
    Unexplained,
    /// With what to look at, if the code tells.
    Setup(Option<&'static str>),
}

impl CudaError {
    pub fn meaning(&self) -> Meaning {
        let setup = |advice| Meaning::Setup(Some(advice));
        match self.code {
            214 | 220 | 226 | 700 | 714..=719 => Meaning::Fault,
            802 => Meaning::FabricNotReady,
            999 => Meaning::Unexplained,
            2 => setup("the GPU is in use, or the host is short of memory"),
            46 => setup("the GPU is in use, or its compute mode forbids using it"),
            34 => setup("the library is the toolkit's stub; set `selfTest.cudaLibrary`"),
            100 | 101 | 304 | 800 => setup("check that the agent can open /dev/nvidia*"),
            209 | 218 | 222 => setup("the built-in test needs a Volta GPU or a later one"),
            221 => setup("the driver's PTX compiler is not installed"),
            803 | 804 => setup("libcuda does not match the loaded kernel module"),
            _ => Meaning::Setup(None),
        }
    }
}

impl fmt::Display for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("an error");
        write!(f, "{} returned {name} ({})", self.call, self.code)?;
        let advice = match self.meaning() {
            Meaning::Fault => None,
            Meaning::FabricNotReady => Some("check the fabric manager"),
            Meaning::Unexplained => Some("check that nvidia-uvm is loaded, and the kernel log"),
            Meaning::Setup(advice) => advice,
        };
        advice.map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}
