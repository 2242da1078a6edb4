//! What a NodeState carries of its node's fault record. `slot::fault_report` keeps it small.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::Check;
use super::finding::Severity;
use super::time::Moment;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FaultSummary {
    /// Fatal faults come before warnings, and then the latest comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<Entry>,
    /// The entries for which there was no room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<Omitted>,
    /// The GPU drivers that the node ran before its present one, the latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_drivers: Vec<FormerDriver>,
}

/// Every occurrence of one fault, on one part, under one driver.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[schemars(with = "String")]
    pub check: Check,
    /// The number of an Xid or an SXid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<u32>,
    pub severity: Severity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Another part has taken this one's place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<String>,
    /// A fault that comes and goes within a boot counts once, unless it was reset or accepted between.
    pub occurrences: u32,
    pub first_seen: Moment,
    /// When the latest few occurrences began, oldest first.
    pub latest: Vec<Moment>,
    /// When the last occurrence ended. Absent while it lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Moment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Omitted {
    pub entries: u32,
    /// When the last of them ended. Absent while one of them lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Moment>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct FormerDriver {
    pub version: String,
    pub until: Moment,
}

impl FaultSummary {
    /// Whether the node's record may have more faults since `start` than this summary shows.
    pub fn is_cut_short(&self, start: Moment) -> bool {
        self.omitted.is_some_and(|omitted| lasts_until(omitted.ended_at, start))
            || self.entries.iter().any(|entry| entry.is_cut_short(start))
    }
}

impl Entry {
    pub fn is_fatal(&self) -> bool {
        self.severity == Severity::Fatal
    }

    /// When the last occurrence began.
    pub fn last_began(&self) -> Moment {
        self.latest.last().copied().unwrap_or(self.first_seen)
    }

    /// How many occurrences are known to have begun since `start`. With none, an earlier one counts
    /// if it lasted until then, so that a GPU which has long been dead is not taken for a good one.
    pub fn occurrences_since(&self, start: Moment) -> u64 {
        if self.first_seen >= start {
            return self.occurrences.into();
        }
        match self.latest.iter().filter(|began| **began >= start).count() {
            0 => lasts_until(self.ended_at, start).into(),
            begun => begun as u64,
        }
    }

    /// Whether an occurrence that has no time here may have begun since `start`.
    fn is_cut_short(&self, start: Moment) -> bool {
        let timed = self.latest.len() + 1;
        self.occurrences as usize > timed
            && self.first_seen < start
            && self.latest.iter().all(|began| *began >= start)
    }
}

fn lasts_until(ended_at: Option<Moment>, moment: Moment) -> bool {
    ended_at.is_none_or(|ended| ended >= moment)
}
