//! A site's own checks: commands that answer with node-problem-detector's exit codes.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::argv::Argv;
use crate::model::check::Check;
use crate::model::document::or_default;
use crate::model::finding::{Action, Finding};
use crate::model::names::Name;
use crate::model::period::Period;

/// One entry of `health.custom`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomCheck {
    pub name: Name,
    pub command: Argv,
    #[serde(default = "default_interval")]
    pub interval: Period,
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// The action of the finding, if the check fails.
    #[serde(default = "default_action")]
    pub action: Action,
}

const fn default_interval() -> Period {
    Period::minutes(1)
}

const fn default_timeout() -> Period {
    Period::seconds(10)
}

const fn default_action() -> Action {
    Action::Inspect
}

/// The result of a check's latest run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed { message: String, action: Action },
    Unknown(String),
}

impl CustomCheck {
    /// What a finished run means. `exit_code` is `None` if a signal ended the command.
    pub fn outcome(&self, exit_code: Option<i32>, output: &str) -> Outcome {
        outcome(exit_code, output, self.action)
    }
}

/// The meaning of node-problem-detector's exit codes, which self-test commands use too.
pub(crate) fn outcome(exit_code: Option<i32>, output: &str, action: Action) -> Outcome {
    let first_line = output.lines().map(str::trim).find(|line| !line.is_empty());
    let message = match (first_line, exit_code) {
        (Some(line), _) => line.to_owned(),
        (None, Some(code)) => format!("the command exited with {code}"),
        (None, None) => "the command was killed".to_owned(),
    };
    match exit_code {
        Some(0) => Outcome::Passed,
        Some(1) => Outcome::Failed { message, action },
        _ => Outcome::Unknown(message),
    }
}

/// Deserializes `health.custom`. Outcomes are kept by name, so two checks cannot share one.
pub(super) fn with_unique_names<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<CustomCheck>, D::Error> {
    let checks: Vec<CustomCheck> = or_default(deserializer)?;
    let mut names = BTreeSet::new();
    for check in &checks {
        if !names.insert(&check.name) {
            return Err(Error::custom(format!("two custom checks are named `{}`", check.name)));
        }
    }
    Ok(checks)
}

/// While the checks are paused, an earlier pass no longer counts.
pub(super) fn findings(
    outcomes: &BTreeMap<String, Outcome>,
    is_paused: bool,
) -> impl Iterator<Item = Finding> {
    outcomes.iter().filter_map(move |(name, outcome)| {
        let check = Check::Custom(name.clone());
        match outcome {
            Outcome::Passed if is_paused => {
                Some(Finding::unknown(check, "the check is paused while maintenance runs"))
            }
            Outcome::Passed => None,
            Outcome::Failed { message, action } => Some(Finding::fatal(check, *action, message)),
            Outcome::Unknown(message) => Some(Finding::unknown(check, message)),
        }
    })
}
