//! An operator's instruction to start no maintenance on a node for a time.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub until: Timestamp,
    pub reason: String,
    /// Who set the hold.
    pub by: String,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "until {:.0}, by {}: {}", self.until, self.by, self.reason)
    }
}
