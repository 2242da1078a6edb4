//! The list of faults, and the format of `faults.json`.

use serde::{Deserialize, Serialize};

use super::fault::{EndedBy, Fault};
use crate::health::versioned::{self, ParseError};
use crate::model::time::{BootId, Moment, Now, Uptime};

const VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FaultRecord {
    version: u64,
    /// In the order in which they began, whatever the wall clock said.
    pub(super) faults: Vec<Fault>,
}

impl Default for FaultRecord {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl FromIterator<Fault> for FaultRecord {
    fn from_iter<I: IntoIterator<Item = Fault>>(faults: I) -> Self {
        Self { version: VERSION, faults: faults.into_iter().collect() }
    }
}

impl FaultRecord {
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        versioned::parse(bytes, VERSION)
    }

    /// Oldest first.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    /// Ends the faults that another boot than `boot` left open, as of the start of this one.
    pub fn end_earlier_boots(&mut self, boot: &BootId, now: Now) {
        let uptime = now.uptime.since(Uptime(0));
        let booted = Moment::rounded_down(now.wall.saturating_sub(uptime).unwrap_or(now.wall));
        for fault in &mut self.faults {
            if fault.is_open() && fault.boot_id.as_ref() != Some(boot) {
                fault.end(EndedBy::Reboot, booted);
                fault.may_continue = fault.is_fatal();
            }
        }
    }
}
