//! What a self-test found, as `agent selftest -o json` prints it.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::measurement::Case;
use crate::health::pci::PciAddress;

/// The name of a result that is about the self-test as a whole.
pub const SETUP: &str = "setup";
/// How many of the tests that did not pass an abridged report keeps.
const PROBLEMS_KEPT: usize = 10;

/// Ordered worst first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Failed,
    /// The test could not run, or its answer cannot be trusted. That is never held against the hardware.
    Unknown,
    Passed,
}

impl Outcome {
    pub const ALL: [Self; 3] = [Self::Failed, Self::Unknown, Self::Passed];
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One test of one device, or of the whole node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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

    /// The same result, with what was measured, to two decimals.
    pub fn measuring(self, value: f64, unit: &str) -> Self {
        let value = Some((value * 100.0).round() / 100.0).filter(|value| value.is_finite());
        Self { value, unit: Some(unit.to_owned()), ..self }
    }
}

// A value is never NaN: `measuring` drops one, and JSON cannot hold one.
impl Eq for TestResult {}

impl Hash for TestResult {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.device, self.result).hash(state);
    }
}

impl fmt::Display for TestResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.device {
            Some(device) => write!(f, "{} on {device}: {}", self.name, self.message),
            None => write!(f, "{}: {}", self.name, self.message),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub result: Outcome,
    pub tests: Vec<TestResult>,
}

impl Report {
    /// The worst test decides. A self-test that tested nothing has not passed.
    pub fn new(tests: Vec<TestResult>) -> Self {
        let result = tests.iter().map(|test| test.result).min().unwrap_or(Outcome::Unknown);
        Self { result, tests }
    }

    /// A self-test that could not begin.
    pub fn not_run(cause: impl Into<String>) -> Self {
        Self::new(vec![TestResult::new(SETUP, Outcome::Unknown, cause)])
    }

    pub fn has_tested_nothing(&self) -> bool {
        self.tests.iter().all(|test| test.name == SETUP)
    }

    /// The tests that did not pass, worst first, and of each other test its lowest value. That is
    /// small enough for the journal and for the NodeState of each of thousands of nodes.
    pub fn abridged(&self) -> Self {
        let (passed, mut problems): (Vec<_>, Vec<_>) =
            self.tests.iter().partition(|test| test.result == Outcome::Passed);
        problems.sort_by_key(|test| test.result);
        problems.truncate(PROBLEMS_KEPT);
        let mut lowest: Vec<&TestResult> = Vec::new();
        for test in passed {
            match lowest.iter_mut().find(|kept| kept.name == test.name) {
                Some(kept) if test.value < kept.value => *kept = test,
                Some(_) => {}
                None => lowest.push(test),
            }
        }
        Self { result: self.result, tests: problems.into_iter().chain(lowest).cloned().collect() }
    }
}

/// Completes "The self-test ...", with the first test that decided it.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.result {
            Outcome::Passed => return f.write_str("passed"),
            Outcome::Failed => "failed",
            Outcome::Unknown => "could not tell",
        })?;
        let deciding = self.tests.iter().find(|test| test.result == self.result);
        deciding.map_or(Ok(()), |test| write!(f, ": {test}"))
    }
}

/// How fast one copy was, in GB/s.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Speed {
    pub case: Case,
    pub bandwidth: f64,
    /// What it was held to, if it was too slow.
    pub short_of: Option<f64>,
}

/// A report, with what the node is to remember of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub report: Report,
    /// The model of each GPU that the self-test was about.
    pub models: BTreeMap<PciAddress, String>,
    pub speeds: Vec<Speed>,
}

// A speed is never NaN, since it has come through JSON.
impl Eq for Run {}

impl Hash for Run {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.report.hash(state);
    }
}

impl From<Report> for Run {
    fn from(report: Report) -> Self {
        Self { report, models: BTreeMap::new(), speeds: Vec::new() }
    }
}
