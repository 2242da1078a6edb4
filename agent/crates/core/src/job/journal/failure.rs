//! A failure, as the journal and a step's result store it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ids::StepId;

/// Why a task did not complete.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub reason: FailureReason,
    /// Never a step's output, which may hold secrets.
    pub detail: String,
    /// The exit code of a stage's `run`, if there is no more to say than that.
    #[serde(default, rename = "exitCode", skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The package's step that failed. `detail` then names the package and the stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<StepId>,
}

impl Failure {
    pub fn new(reason: FailureReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), exit_code: None, step: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureReason {
    Exit,
    Timeout,
    Killed,
    Hardware,
    Aborted,
}

impl fmt::Display for FailureReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
