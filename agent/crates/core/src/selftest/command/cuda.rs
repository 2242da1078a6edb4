//! CUDA's error messages, which DCGM and nccl-tests pass on without their numbers.

/// Whether `message` quotes an error that only faulty hardware gives. CUDA's other errors also
/// come from a busy GPU, a bad installation or a bug in the test.
pub fn is_hardware_error(message: &str) -> bool {
    ["uncorrectable ECC error", "uncorrectable NVLink error"].iter().any(|e| message.contains(e))
}
