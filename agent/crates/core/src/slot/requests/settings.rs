//! The `repair` section of the config.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::argv::Argv;
use crate::model::period::Period;

/// As `repair.resetCommand`, this stands for the built-in reset, which clears the way for it.
const RESET_COMMAND: [&str; 3] = ["nvidia-smi", "--gpu-reset", "-i"];

/// The `repair` section of the config.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Repair {
    pub enabled: bool,
    pub max_repairs: NonZeroU32,
    pub within: Period,
    /// The GPUs' PCI addresses are appended to this command, joined by commas.
    pub reset_command: Argv,
}

impl Default for Repair {
    fn default() -> Self {
        Self {
            enabled: false,
            max_repairs: NonZeroU32::MIN.saturating_add(1),
            within: Period::minutes(72 * 60),
            reset_command: Argv::of(&RESET_COMMAND),
        }
    }
}

impl Repair {
    pub fn has_built_in_reset(&self) -> bool {
        self.reset_command.words() == RESET_COMMAND
    }
}
