//! Translates the NVML wrapper's errors into the faults that the health rules know.

use nodekeeper_core::health::gpu::fault::{NvmlFault, Reading};
use nvml_wrapper::error::NvmlError;

// Codes that the wrapper has no name for.
const STRUCT_VERSION_MISMATCH: u32 = 25;
const DEPRECATED: u32 = 26;
const GPU_NOT_FOUND: u32 = 28;

/// `InvalidArg` counts too: an older driver returns it for a field or a sensor that it does not know.
pub fn is_unsupported(error: &NvmlError) -> bool {
    matches!(
        error,
        NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::InvalidArg
            | NvmlError::UnexpectedVariant(STRUCT_VERSION_MISMATCH | DEPRECATED)
    )
}

pub fn fault_of(error: NvmlError) -> NvmlFault {
    match error {
        _ if is_unsupported(&error) => NvmlFault::Unsupported,
        NvmlError::LibloadingError(cause) => {
            NvmlFault::NoLibrary(format!("{:#}", anyhow::Error::new(cause)))
        }
        NvmlError::LibraryNotFound => NvmlFault::NoLibrary(error.to_string()),
        NvmlError::DriverNotLoaded => NvmlFault::DriverNotLoaded,
        NvmlError::LibRmVersionMismatch => NvmlFault::VersionMismatch,
        NvmlError::NoPermission | NvmlError::OperatingSystem => NvmlFault::NoAccess,
        NvmlError::GpuLost | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => NvmlFault::Lost,
        NvmlError::ResetRequired => NvmlFault::ResetRequired,
        NvmlError::InsufficientPower | NvmlError::IrqIssue | NvmlError::CorruptedInfoROM => {
            NvmlFault::Broken(error.to_string())
        }
        other => NvmlFault::Other(other.to_string()),
    }
}

pub fn reading<T>(result: Result<T, NvmlError>) -> Reading<T> {
    match result {
        Ok(value) => Reading::Value(value),
        Err(error) => Reading::Missing { fault: fault_of(error) },
    }
}
