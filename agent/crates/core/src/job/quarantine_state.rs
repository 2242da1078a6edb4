//! What the journal keeps of the node's quarantine. This type is stored.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::author::Author;
use crate::model::quarantine::{Decisions, Quarantine, Source};
use crate::model::time::BootId;
use crate::selftest::result::{Outcome, Report};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuarantineState {
    pub decisions: Decisions,
    /// The node has come to need an operator, and has not quarantined itself for that yet. Only that
    /// change sets this, so neither an upgrade nor a forced release is followed by a quarantine.
    #[serde(rename = "due")]
    pub is_due: bool,
    /// The controller's cap has no room for the node's own quarantine.
    #[serde(rename = "refused")]
    pub is_refused: bool,
    /// The boot in which the node quarantined itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begun_in: Option<BootId>,
    /// The boot in which an operator answered the node's own quarantine with `agent reboot`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot_asked_in: Option<BootId>,
    /// The node's own quarantine is for a failed self-test alone, so one that passes ends it.
    #[serde(rename = "forSelfTest", skip_serializing_if = "std::ops::Not::not")]
    pub is_for_self_test: bool,
}

impl QuarantineState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn in_force(&self) -> Option<Quarantine> {
        self.decisions.in_force(self.is_refused)
    }

    /// Whether the quarantine in force is one that a passed self-test ends.
    pub fn ends_with_self_test(&self) -> bool {
        self.is_for_self_test
            && self.in_force().is_some_and(|quarantine| quarantine.source == Source::Automatic)
    }

    #[must_use]
    pub fn with(&self, decisions: Decisions) -> Self {
        Self { decisions, ..self.clone() }
    }

    /// A node that has already quarantined itself keeps that quarantine, and its cause.
    pub(super) fn note_self_test(&mut self, report: &Report, boot: &BootId, now: Timestamp) {
        if report.result != Outcome::Failed || self.decisions.has(Source::Automatic) {
            return;
        }
        let author = Author::agent(format!("the self-test {report}"));
        self.decisions = self.decisions.clone().quarantined(Source::Automatic, author, now);
        self.begun_in = Some(boot.clone());
        self.is_for_self_test = !self.is_due;
    }

    /// A reboot that was asked for before the fault came is no answer to it, and ends nothing.
    pub(super) fn note_reboot_command(&mut self, boot: &BootId) {
        if self.is_due || self.decisions.has(Source::Automatic) {
            self.reboot_asked_in = Some(boot.clone());
        }
    }
}
