//! How often each error has been logged in this boot, and how far the log has been read.

use serde::{Deserialize, Serialize};

use super::codes::XID_RECOVERY_ACTION;
use super::error::{ErrorCount, ErrorKind, LoggedError, Message};
use super::stored;
use crate::health::WHOLE_NODE;
use crate::health::gpu::facts::GpuFacts;
use crate::health::settings::HealthSettings;
use crate::model::finding::Action;

/// Far more kinds of error than a real node logs. Repeats of one kind only raise its count.
pub(super) const MAX_ENTRIES: usize = 256;

/// `hardware.json` and snapshots store this.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorCounts {
    /// The sequence number of the last record that has been counted.
    pub cursor: Option<u64>,
    /// How many records the kernel overwrote before they could be read.
    pub(super) missed: u64,
    #[serde(flatten, with = "stored")]
    pub(super) entries: Vec<ErrorCount>,
    /// The number of the last repair request whose GPU reset has cleared errors.
    #[serde(rename = "reset", skip_serializing_if = "Option::is_none")]
    pub(crate) last_reset: Option<u64>,
    /// This daemon set `cursor`. A stored cursor may be far behind what the last daemon read, so
    /// a jump from it does not show that records were missed.
    #[serde(skip)]
    is_cursor_current: bool,
}

impl ErrorCounts {
    /// Takes in the record numbered `sequence`. Returns whether the set of errors has changed,
    /// which a repeat of a known error does not do.
    pub(crate) fn record(
        &mut self,
        sequence: u64,
        message: Option<Message>,
        settings: &HealthSettings,
    ) -> bool {
        self.advance_cursor(sequence);
        match message {
            None | Some(Message::ReportDetail(_)) => false,
            Some(Message::Error(error)) => self.add(error, sequence),
            Some(Message::Recovered(recovery, device)) => {
                self.remove(|entry| entry.error.is_ended_by(recovery, &device, settings))
            }
        }
    }

    fn advance_cursor(&mut self, sequence: u64) {
        if self.is_cursor_current
            && let Some(previous) = self.cursor
        {
            let skipped = sequence.saturating_sub(previous).saturating_sub(1);
            self.missed = self.missed.saturating_add(skipped);
        }
        self.cursor = Some(sequence);
        self.is_cursor_current = true;
    }

    /// Returns whether the error got a new entry.
    fn add(&mut self, error: LoggedError, sequence: u64) -> bool {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.error == error) {
            entry.count = entry.count.saturating_add(1);
            entry.last_sequence = sequence;
            return false;
        }
        if self.entries.len() >= MAX_ENTRIES {
            // An error takes the place of a lesser one, so that noise cannot hide it.
            let severity = |error: &LoggedError| error.default_impact().class.severity();
            let severities = self.entries.iter().map(|entry| severity(&entry.error));
            match severities.enumerate().max_by_key(|&(_, severity)| severity) {
                Some((index, least)) if least > severity(&error) => self.entries.remove(index),
                _ => return false,
            };
        }
        self.entries.push(ErrorCount { error, count: 1, last_sequence: sequence });
        true
    }

    /// Returns whether there was any entry to remove.
    fn remove(&mut self, has_ended: impl Fn(&ErrorCount) -> bool) -> bool {
        let before = self.entries.len();
        self.entries.retain(|entry| !has_ended(entry));
        self.entries.len() < before
    }

    /// Ends each Xid 154 whose GPU no longer asks for a recovery action, since the driver does not
    /// always log the way back. `cursor` is the log's cursor from before NVML was read: the reading
    /// says nothing about a later record. A call for a reboot is left for the reboot to end.
    pub fn end_withdrawn_requests(&mut self, gpus: &GpuFacts, cursor: Option<u64>) {
        self.remove(|ErrorCount { error, last_sequence, .. }| {
            error.kind == ErrorKind::Xid(XID_RECOVERY_ACTION)
                && error.default_impact().action != Action::Reboot
                && Some(*last_sequence) <= cursor
                && gpus.readings().any(|(pci, readings)| {
                    error.device == Some(pci.to_string()) && readings.recovery_action.get() == Ok(0)
                })
        });
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter_map(|entry| entry.error.device.as_deref())
    }

    /// The PCI addresses of the adapters that have died, and of the ports that were contained or
    /// whose error recovery failed. This tells a dead card from one that is lent to a pod.
    pub(crate) fn failed_pci_devices(&self) -> impl Iterator<Item = &str> {
        let errors = self.entries.iter().map(|entry| &entry.error);
        errors
            .filter(|error| error.kind.rule().is_some_and(|rule| rule.is_device_failure))
            // Only the failure of a job's own virtual function has an impact of its own.
            .filter(|error| error.stated.is_none())
            .filter_map(|error| error.device.as_deref())
    }

    /// Forgets the errors of the devices that `is_selected` picks, and any missed records. An error
    /// with no device is offered as [`WHOLE_NODE`].
    pub(crate) fn forget(&mut self, is_selected: impl Fn(&str) -> bool) {
        self.entries
            .retain(|entry| !is_selected(entry.error.device.as_deref().unwrap_or(WHOLE_NODE)));
        self.missed = 0;
    }
}
