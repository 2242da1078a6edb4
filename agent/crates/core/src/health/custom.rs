//! A site's own checks: commands with node-problem-detector's exit codes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};

use crate::model::argv::Argv;
use crate::model::document::or_default;
use crate::model::finding::{Action, Finding};
use crate::model::names::Name;
use crate::model::period::Period;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub name: Name,
    pub command: Argv,
    #[serde(default = "default_interval")]
    pub interval: Period,
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// What a failure calls for.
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

pub fn distinct<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Check>, D::Error> {
    let checks: Vec<Check> = or_default(from)?;
    let mut names = BTreeSet::new();
    match checks.iter().find(|check| !names.insert(check.name.clone())) {
        Some(twice) => {
            Err(serde::de::Error::custom(format!("two custom checks are named `{}`", twice.name)))
        }
        None => Ok(checks),
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed { message: String, action: Action },
    Unknown(String),
}

pub fn findings(outcomes: &BTreeMap<String, Outcome>) -> impl Iterator<Item = Finding> {
    outcomes.iter().filter_map(|(name, outcome)| match outcome {
        Outcome::Passed => None,
        Outcome::Failed { message, action } => {
            Some(Finding::fatal(&format!("custom.{name}"), *action, message))
        }
        Outcome::Unknown(message) => Some(Finding::unknown(&format!("custom.{name}"), message)),
    })
}
