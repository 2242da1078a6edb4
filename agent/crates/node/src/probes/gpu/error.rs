use nodekeeper_core::health::gpu::fault::{Fault, Reading};
use nvml_wrapper::error::NvmlError;

// Codes that the wrapper has no name for.
const STRUCT_VERSION_MISMATCH: u32 = 25;
const DEPRECATED: u32 = 26;
const GPU_NOT_FOUND: u32 = 28;

/// An older driver also takes a field or a sensor that it has not heard of for a bad argument.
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

pub fn fault_of(error: NvmlError) -> Fault {
    match error {
        _ if is_unsupported(&error) => Fault::Unsupported,
        NvmlError::LibloadingError(cause) => {
            Fault::NoLibrary(format!("{:#}", anyhow::Error::new(cause)))
        }
        NvmlError::LibraryNotFound => Fault::NoLibrary(error.to_string()),
        NvmlError::DriverNotLoaded => Fault::DriverNotLoaded,
        NvmlError::LibRmVersionMismatch => Fault::VersionMismatch,
        NvmlError::NoPermission | NvmlError::OperatingSystem => Fault::NoAccess,
        NvmlError::GpuLost | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => Fault::Lost,
        NvmlError::ResetRequired => Fault::ResetRequired,
        NvmlError::InsufficientPower | NvmlError::IrqIssue | NvmlError::CorruptedInfoROM => {
            Fault::Broken(error.to_string())
        }
        other => Fault::Other(other.to_string()),
    }
}

pub fn reading<T>(result: Result<T, NvmlError>) -> Reading<T> {
    result.map_or_else(|error| Reading::Missing { fault: fault_of(error) }, Reading::Value)
}
