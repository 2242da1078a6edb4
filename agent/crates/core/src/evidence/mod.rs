//! What is saved of a fault before a crash, a reset or a reboot can wipe it: the kernel's lines and
//! the readings.
//!
//! [`schedule`] decides when evidence is saved, and [`retention`] which of it is kept.

pub mod retention;
pub mod schedule;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::health::kernel_log::excerpt::Line;
use crate::health::snapshot::Snapshot;
use crate::job::journal::{Job, Work};
use crate::model::finding::{Finding, Severity};
use crate::model::job_kind::JobKind;
use crate::model::time::BootId;

/// Enough to tell what the evidence is about. The readings have the rest.
const MAX_FAULTS: usize = 32;

/// A stored format, as is every type in it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    pub label: Label,
    pub kernel_lines: Vec<Line>,
    /// `None` if the hardware had not been probed yet, or the readings were too large to store.
    pub readings: Option<Snapshot>,
}

/// When and why evidence was saved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    pub at: Timestamp,
    pub boot_id: BootId,
    pub occasion: Occasion,
    pub subject: Subject,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Occasion {
    FaultBegan,
    /// By then the driver has logged the rest, and the probes have looked again.
    AfterFault,
    BeforeReset,
    BeforeReboot,
}

impl Occasion {
    /// `None` unless starting the job's current task would wipe evidence.
    pub fn before_task_of(job: &Job) -> Option<Self> {
        match job.current()?.work {
            Work::Reboot => Some(Self::BeforeReboot),
            Work::Script { .. } if job.kind() == JobKind::Repair => Some(Self::BeforeReset),
            _ => None,
        }
    }
}

impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FaultBegan => "when a fault began",
            Self::AfterFault => "shortly after a fault",
            Self::BeforeReset => "before a GPU reset",
            Self::BeforeReboot => "before a reboot",
        })
    }
}

/// The faults that evidence is about.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub rank: Rank,
    pub faults: Vec<Finding>,
}

/// How much evidence matters, least first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    /// The node was reset or rebooted for a reason that no check had found.
    #[default]
    NoFault,
    Warning,
    Fatal,
    /// A fatal fault that the kernel logged, so that after a reboot nothing else shows it.
    Logged,
}

impl Subject {
    /// Adds the fatal findings and the warnings. `logged` are the fatal ones from the kernel log.
    pub fn add<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>, logged: &[Finding]) {
        for finding in findings {
            let rank = match finding.severity {
                Severity::Fatal if finding.is_among(logged) => Rank::Logged,
                Severity::Fatal => Rank::Fatal,
                Severity::Warning => Rank::Warning,
                Severity::Unknown | Severity::Info => continue,
            };
            self.rank = self.rank.max(rank);
            if self.faults.len() < MAX_FAULTS && !finding.is_among(&self.faults) {
                self.faults.push(finding.clone());
            }
        }
    }
}
