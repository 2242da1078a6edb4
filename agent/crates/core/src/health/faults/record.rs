//! The list of faults, and the format of `faults.json`.

use serde::{Deserialize, Serialize};

use super::fault::{EndedBy, Fault};
use crate::model::time::{BootId, Moment, Now, Uptime};

const VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FaultRecord {
    version: u64,
    /// In the order in which they began, whatever the wall clock said.
    pub(super) faults: Vec<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("it is corrupt: {0}")]
    Corrupt(serde_json::Error),
    #[error("it has version {0}, and this agent reads up to {VERSION}")]
    TooNew(u64),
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
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }

        // The version is read first, since a newer record may not parse at all.
        match serde_json::from_slice(bytes).map_err(ParseError::Corrupt)? {
            Header { version: ..=VERSION } => {
                serde_json::from_slice(bytes).map_err(ParseError::Corrupt)
            }
            Header { version } => Err(ParseError::TooNew(version)),
        }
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
