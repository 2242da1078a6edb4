//! The count of one fault on one part, as findings, metrics and repairs use it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::fault::name;
use crate::model::check::Check;
use crate::model::finding::FaultKey;
use crate::model::period::Period;
use crate::text::{brief, count};

/// How often one fatal fault has come on one part within the period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Occurrences {
    /// The check and the code are those of the latest occurrence.
    pub check: Check,
    pub code: Option<u32>,
    /// Where the part is now.
    pub device: Option<String>,
    pub count: u32,
    pub within: Period,
}

impl Occurrences {
    pub fn key(&self) -> FaultKey<'_> {
        FaultKey { check: &self.check, device: self.device.as_deref(), code: self.code }
    }
}

impl fmt::Display for Occurrences {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (times, within) = (count(self.count as usize, "time"), brief(self.within.get()));
        write!(f, "{} has come {times} within {within}", name(&self.check, self.code))
    }
}
