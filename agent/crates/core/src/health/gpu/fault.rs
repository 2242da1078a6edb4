//! The ways in which an NVML call can go wrong.

use serde::{Deserialize, Serialize};

use crate::model::finding::{Action, Finding};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// This GPU or driver has no such thing: neither a pass nor a failure.
    Unsupported,
    NoLibrary(String),
    DriverNotLoaded,
    VersionMismatch,
    NoAccess,
    Lost,
    ResetRequired,
    Broken(String),
    Hung,
    Crashed(String),
    Other(String),
}

/// One value from NVML, or why there is none.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reading<T> {
    Value(T),
    Missing { fault: Fault },
}

impl<T> Default for Reading<T> {
    fn default() -> Self {
        Self::Missing { fault: Fault::Unsupported }
    }
}

impl<T: Copy> Reading<T> {
    pub fn get(&self) -> Result<T, &Fault> {
        match self {
            Self::Value(value) => Ok(*value),
            Self::Missing { fault } => Err(fault),
        }
    }
}

impl Fault {
    pub fn finding(&self) -> Finding {
        let unread = |message: &str| Finding::unknown("gpu.unreadable", message);
        let driver = |action, message: &str| Finding::fatal("gpu.driver", action, message);
        match self {
            Self::NoLibrary(cause) => driver(
                Action::Inspect,
                &format!("the NVIDIA driver's library is missing ({cause})"),
            ),
            Self::DriverNotLoaded => driver(Action::Inspect, "the NVIDIA driver is not loaded"),
            Self::VersionMismatch => driver(
                Action::Reboot,
                "version mismatch between the driver's library and its module",
            ),
            Self::Lost => {
                Finding::fatal("gpu.lost", Action::Reboot, "the driver has lost this GPU")
            }
            Self::ResetRequired => Finding::fatal(
                "gpu.reset_required",
                Action::ResetGpu,
                "the driver asks for a reset",
            ),
            Self::Broken(cause) => Finding::fatal("gpu.fault", Action::Inspect, cause),
            Self::Hung => {
                Finding::fatal("gpu.hung", Action::Reboot, "a call to NVML did not return")
            }
            Self::NoAccess => unread("NVML is denied access to /dev/nvidia*"),
            Self::Crashed(how) => unread(&format!("NVML crashed ({how})")),
            Self::Other(cause) => unread(&format!("NVML failed: {cause}")),
            Self::Unsupported => unread("NVML does not support this"),
        }
    }
}
