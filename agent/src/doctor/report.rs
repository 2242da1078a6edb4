//! The result of the doctor's checks: one or more rows for each.

use std::fmt;

use serde::Serialize;

/// The fix for a check that lacked the rights to read its facts.
pub(super) const RUN_AS_ROOT: &str = "run `agent doctor` as root";
/// How many nodes, objects or processes a row names.
pub(super) const MAX_NAMES: usize = 5;

/// Ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Warning,
    Problem,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub check: &'static str,
    pub outcome: Outcome,
    /// What the check found.
    pub seen: String,
    /// What to do about it. Only an `ok` row has none.
    #[serde(rename = "mend")]
    pub fix: Option<String>,
}

impl Row {
    pub(super) fn ok(check: &'static str, seen: impl Into<String>) -> Self {
        Self { check, outcome: Outcome::Ok, seen: seen.into(), fix: None }
    }

    pub(super) fn warning(
        check: &'static str,
        seen: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { check, outcome: Outcome::Warning, seen: seen.into(), fix: Some(fix.into()) }
    }

    pub(super) fn problem(
        check: &'static str,
        seen: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { check, outcome: Outcome::Problem, seen: seen.into(), fix: Some(fix.into()) }
    }

    /// Raises a warning to a problem if `condition` holds.
    pub(super) fn problem_if(self, condition: bool) -> Self {
        if condition { Self { outcome: Outcome::Problem, ..self } } else { self }
    }

    /// The row of a check that could not read its facts. That is a warning, and never `ok`.
    pub(super) fn unchecked(
        check: &'static str,
        cause: impl fmt::Display,
        fix: impl Into<String>,
    ) -> Self {
        Self::warning(check, format!("could not look: {cause}"), fix)
    }
}

/// What `agent doctor -o json` prints. Its keys are a contract.
#[derive(Serialize)]
pub struct Report {
    /// The worst of the rows.
    pub outcome: Outcome,
    pub checks: Vec<Row>,
}

impl Report {
    pub fn new(checks: Vec<Row>) -> Self {
        Self { outcome: checks.iter().map(|row| row.outcome).max().unwrap_or(Outcome::Ok), checks }
    }
}
