//! Who ran a command, and why.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Names the operator to a command that the daemon runs for `agent fleet`.
pub const OPERATOR_VARIABLE: &str = "NODEKEEPER_OPERATOR";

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

    /// Adds `--force` to the reason, since the history is to show that a command was forced.
    pub fn noting_force(self, is_forced: bool) -> Self {
        let parts: Vec<_> =
            self.note.into_iter().chain(is_forced.then(|| "--force".into())).collect();
        Self { by: self.by, note: (!parts.is_empty()).then(|| parts.join(", ")) }
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {}", self.by)?;
        self.note.as_ref().map_or(Ok(()), |note| write!(f, ": {note}"))
    }
}
