//! One entry of the record. Its JSON is both a stored format and what `agent faults` prints.

use serde::{Deserialize, Serialize};

use super::part::Part;
use crate::model::check::Check;
use crate::model::finding::{Action, FaultKey, Severity};
use crate::model::time::{BootId, Moment};

/// One occurrence of a fatal fault, or all that a warning did in one boot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own, and a key in JSON")]
pub struct Fault {
    pub check: Check,
    pub device: Option<String>,
    pub code: Option<u32>,
    /// Fatal or warning.
    pub severity: Severity,
    #[serde(default = "no_action")]
    pub action: Action,
    pub message: String,
    #[serde(flatten)]
    pub part: Part,
    pub first_seen: Moment,
    pub last_seen: Moment,
    /// How often the kernel has logged it, or else how often it has begun.
    #[serde(default = "once")]
    pub count: u64,
    /// More than 1 only where entries were merged to make room. It is 0 for a fatal fault that is
    /// `continued`, or that has shown only while the boot was settling.
    #[serde(default = "once")]
    pub occurrences: u32,
    /// The fault was there when the last boot ended, and has not been seen absent since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continued: bool,
    /// Its boot has ended, and no pass has yet shown whether the fault outlasted that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_continue: bool,
    pub boot_id: Option<BootId>,
    pub driver_version: Option<String>,
    /// The kernel's release, which is also the version of the drivers that come with it.
    pub kernel: Option<String>,
    pub ended_at: Option<Moment>,
    pub ended_by: Option<EndedBy>,
    /// An operator has accepted the part since.
    #[serde(default)]
    pub accepted: bool,
    /// An operator has restarted the part's count of repeats since, so this is not in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeat_accepted: bool,
    /// The part has left the node.
    #[serde(default)]
    pub replaced: bool,
    /// The GPU has been reset since this began, so the same fault counts again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_reset: bool,
    /// A job's own Xid, which is on record only because the config raises its severity.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub caused_by_job: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_log: Option<LogPosition>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EndedBy {
    Recovery,
    Reset,
    Reboot,
    Accept,
}

/// How much of a boot's kernel log is about one fault. It tells a new line from one that a
/// restarted daemon has read again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPosition {
    pub lines: u64,
    /// The kernel's sequence number for the latest of them.
    pub last_sequence: u64,
}

fn no_action() -> Action {
    Action::None
}

fn once<T: From<u8>>() -> T {
    1.into()
}

impl Fault {
    pub fn key(&self) -> FaultKey<'_> {
        FaultKey { check: &self.check, device: self.device.as_deref(), code: self.code }
    }

    pub fn is_open(&self) -> bool {
        self.ended_by.is_none()
    }

    pub fn is_fatal(&self) -> bool {
        self.severity == Severity::Fatal
    }

    /// False for a fault that has shown only while its boot was settling.
    pub fn has_counted(&self) -> bool {
        self.occurrences > 0 || self.continued
    }

    pub(super) fn end(&mut self, by: EndedBy, at: Moment) {
        (self.ended_by, self.ended_at) = (Some(by), Some(at.max(self.last_seen)));
    }

    /// What an operator or a repair has done about the fault since it began. After that, the same
    /// fault is a new occurrence.
    pub(super) fn intervention(&self) -> Option<EndedBy> {
        if self.was_reset { Some(EndedBy::Reset) } else { self.accepted.then_some(EndedBy::Accept) }
    }

    /// Such as `Xid 79` or `gpu.ecc`.
    pub fn name(&self) -> String {
        name(&self.check, self.code)
    }
}

/// What messages call the faults that have this check and code.
pub fn name(check: &Check, code: Option<u32>) -> String {
    match (check, code) {
        (Check::GpuXid, Some(code)) => format!("Xid {code}"),
        (Check::GpuSxid, Some(code)) => format!("SXid {code}"),
        _ => check.to_string(),
    }
}
