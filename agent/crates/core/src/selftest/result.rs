//! What a self-test found, as `agent selftest -o json` prints it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Ordered worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Failed,
    /// The test could not run, or its answer cannot be trusted. That is never held against the hardware.
    Unknown,
    Passed,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One test of one device, or of the whole node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    /// A failure becomes the finding `selftest.NAME`.
    pub name: String,
    /// A GPU's PCI address, or the name of an RDMA port.
    pub device: Option<String>,
    pub result: Outcome,
    pub value: Option<f64>,
    pub unit: Option<String>,
    pub message: String,
}

impl TestResult {
    pub fn new(name: impl fmt::Display, result: Outcome, message: impl Into<String>) -> Self {
        let (name, message) = (name.to_string(), message.into());
        Self { name, device: None, result, value: None, unit: None, message }
    }

    /// The same result, about `device`.
    pub fn on(self, device: impl fmt::Display) -> Self {
        Self { device: Some(device.to_string()), ..self }
    }

    /// The same result, with what was measured.
    pub fn measuring(self, value: f64, unit: &str) -> Self {
        Self { value: Some(value), unit: Some(unit.to_owned()), ..self }
    }
}
