//! Is this node, or this cluster, set up so that nodekeeper can do its work?
//!
//! [`look`] gathers facts and changes nothing. The other modules are pure, and turn them into rows.

pub mod apt;
pub mod cluster;
pub mod look;
pub mod node;
pub mod rebooters;
pub mod slurm;
pub mod workloads;

use std::fmt;

use serde::Serialize;

/// Ordered worst last.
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
    pub seen: String,
    /// Every row has one, unless it is `ok`.
    pub mend: Option<String>,
}

impl Row {
    fn ok(check: &'static str, seen: impl Into<String>) -> Self {
        Self { check, outcome: Outcome::Ok, seen: seen.into(), mend: None }
    }

    fn warning(check: &'static str, seen: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { check, outcome: Outcome::Warning, seen: seen.into(), mend: Some(mend.into()) }
    }

    fn problem(check: &'static str, seen: impl Into<String>, mend: impl Into<String>) -> Self {
        Self::warning(check, seen, mend).problem_if(true)
    }

    fn problem_if(self, is_grave: bool) -> Self {
        if is_grave { Self { outcome: Outcome::Problem, ..self } } else { self }
    }

    /// What was not seen is never `ok`.
    fn unseen(check: &'static str, cause: impl fmt::Display, mend: impl Into<String>) -> Self {
        Self::warning(check, format!("could not look: {cause}"), mend)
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

const AS_ROOT: &str = "run `agent doctor` as root";
/// How many nodes or objects a row names.
const NAMED: usize = 5;
