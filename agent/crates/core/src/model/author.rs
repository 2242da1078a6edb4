//! Who ran a command, and why.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Author {
    pub by: String,
    /// The command's `--reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Author {
    /// The author of what the agent decides by itself.
    pub fn agent(cause: impl Into<String>) -> Self {
        Self { by: "nodekeeper".into(), note: Some(cause.into()) }
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {}", self.by)?;
        self.note.as_ref().map_or(Ok(()), |note| write!(f, ": {note}"))
    }
}
