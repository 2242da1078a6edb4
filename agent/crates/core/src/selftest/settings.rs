//! The `selfTest` section of the config.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::command::TestCommand;
use super::measurement::Test;
use super::result::SETUP;
use crate::model::document::or_default;
use crate::model::period::Period;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SelfTestSettings {
    pub after_repair: bool,
    pub new_nodes: bool,
    pub every: Option<Period>,
    pub built_in: bool,
    pub cuda_library: Option<PathBuf>,
    /// The longest that one test of one GPU may take, in the built-in test.
    pub timeout: Period,
    #[serde(deserialize_with = "valid_commands")]
    pub commands: Vec<TestCommand>,
}

impl Default for SelfTestSettings {
    fn default() -> Self {
        Self {
            after_repair: false,
            new_nodes: false,
            every: None,
            built_in: true,
            cuda_library: None,
            timeout: Period::minutes(2),
            commands: Vec::new(),
        }
    }
}

impl SelfTestSettings {
    pub fn has_no_test(&self) -> bool {
        !self.built_in && self.commands.is_empty()
    }
}

/// Failures are kept by name, so no two tests may share one.
fn valid_commands<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<TestCommand>, D::Error> {
    let commands: Vec<TestCommand> = or_default(from)?;
    let mut names = BTreeSet::new();
    for command in &commands {
        let name = &*command.name;
        if name == SETUP || name.parse::<Test>().is_ok() {
            let cause = format!("the built-in test uses the name `{name}`; choose another");
            return Err(Error::custom(cause));
        }
        if !names.insert(name) {
            return Err(Error::custom(format!("two commands are named `{name}`")));
        }
        command.validate().map_err(Error::custom)?;
    }
    Ok(commands)
}
