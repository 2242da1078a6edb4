//! What the engine can find out about a step.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::journal::Failure;
use crate::model::package::content::Content;
use crate::selftest::result::Run;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Observation {
    Running,
    NeverStarted,
    /// The supervisor is gone, and left no result.
    Vanished,
    Succeeded,
    Found(Discovery),
    SelfTested(Arc<Run>),
    Failed(Failure),
}

/// The answer of a fetch or of a `needed` check.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Discovery {
    Content(Arc<Content>),
    Needed(bool),
}

impl fmt::Display for Discovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Content(content) => write!(f, "fetched {content}"),
            Self::Needed(true) => f.write_str("the package is needed"),
            Self::Needed(false) => {
                f.write_str("the node is already as the package wants, so it counts as done")
            }
        }
    }
}
