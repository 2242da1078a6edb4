//! One finding of one pass, and what it means for an entry of the record.

use super::fault::{EndedBy, Fault, LogPosition};
use super::pace::Urgency;
use super::parts::{Parts, Place};
use super::symptoms::{are_one_fault, explains, is_same_kind};
use crate::health::kernel_log::rules::Logged;
use crate::model::finding::{Finding, Severity};
use crate::model::time::Moment;
use crate::text;

/// A custom check chooses its own message.
const MAX_MESSAGE_BYTES: usize = 400;

/// A fatal or warning finding, with what the kernel log has about it.
pub(super) struct Sighting<'a> {
    pub finding: &'a Finding,
    pub logged: Option<Logged>,
}

impl Sighting<'_> {
    pub fn shows(&self, fault: &Fault, parts: &Parts) -> bool {
        self.finding.severity == fault.severity
            && are_one_fault(self.finding.key(), fault.key())
            && parts.locate(fault) == Place::Here(self.finding.device.as_deref())
    }

    pub fn is_same_kind(&self, fault: &Fault) -> bool {
        is_same_kind(self.finding.key(), fault.key())
    }

    pub fn message(&self) -> &str {
        text::truncated(&self.finding.message, MAX_MESSAGE_BYTES)
    }

    /// The log's position, if it has lines that `fault` has not counted.
    fn new_lines(&self, fault: &Fault) -> Option<LogPosition> {
        let position = self.logged?.position;
        let is_counted = |known: LogPosition| position.last_sequence <= known.last_sequence;
        (!fault.kernel_log.is_some_and(is_counted)).then_some(position)
    }

    /// The reset or the accept after which this is a new occurrence of `fault`, if it is one.
    pub fn follows_intervention(&self, fault: &Fault) -> Option<EndedBy> {
        let is_new = match self.logged {
            Some(_) => self.new_lines(fault).is_some(),
            None => !fault.is_open(),
        };
        if is_new { fault.intervention() } else { None }
    }

    /// Whether this adds to the count of repeats. Each line in the kernel log is an event, but a
    /// reading may only show the last boot's fault, or hardware that is slow to start.
    pub fn is_occurrence(&self, is_continued: bool, is_settling: bool) -> bool {
        self.finding.severity != Severity::Fatal
            || self.logged.is_some()
            || !(is_continued || is_settling)
    }

    /// Makes `fault` an occurrence if it was none, and this shows that it is. Returns whether it did.
    pub fn begin_to_count(&self, fault: &mut Fault, is_settling: bool) -> bool {
        let is_continued = fault.continued && fault.is_open();
        let begins = fault.occurrences == 0 && self.is_occurrence(is_continued, is_settling);
        if begins {
            (fault.occurrences, fault.continued) = (1, false);
        }
        begins
    }

    /// Adds this to `fault`, and reopens it if it had ended.
    pub fn continue_entry(&self, fault: &mut Fault, now: Moment) -> Urgency {
        let Self { finding, logged } = self;
        let mut urgency = Urgency::AtStop;
        let was_open = fault.is_open();
        (fault.last_seen, fault.ended_at, fault.ended_by) = (now.max(fault.last_seen), None, None);

        let is_cause = explains(finding.key(), fault.key());
        if is_cause {
            (fault.check, fault.code) = (finding.check.clone(), finding.code);
            fault.count = logged.map_or(fault.count, |logged| logged.position.lines);
            urgency = Urgency::Routine;
        } else if self.is_same_kind(fault)
            && let Some(position) = self.new_lines(fault)
        {
            // The log's own count starts again after a recovery.
            let counted =
                if was_open { fault.kernel_log.map_or(0, |known| known.lines) } else { 0 };
            fault.count = fault.count.saturating_add(position.lines.saturating_sub(counted).max(1));
            urgency = Urgency::Routine;
        } else if !was_open {
            fault.count = fault.count.saturating_add(logged.is_none().into());
            urgency = Urgency::Routine;
        }

        if self.is_same_kind(fault) {
            fault.action = finding.action;
            self.message().clone_into(&mut fault.message);
            if let Some(Logged { position, is_caused_by_job, .. }) = *logged {
                fault.caused_by_job &= is_caused_by_job;
                // A restarted daemon may not have read as far as the last one did.
                let is_behind = |known: LogPosition| position.last_sequence < known.last_sequence;
                if is_cause || !fault.kernel_log.is_some_and(is_behind) {
                    fault.kernel_log = Some(position);
                }
            }
        }
        urgency
    }
}
