//! What the journal keeps of the node's quarantine. This type is stored.

use serde::{Deserialize, Serialize};

use crate::model::quarantine::{Decisions, Quarantine, Source};
use crate::model::time::BootId;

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
}

impl QuarantineState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn in_force(&self) -> Option<Quarantine> {
        self.decisions.in_force(self.is_refused)
    }

    #[must_use]
    pub fn with(&self, decisions: Decisions) -> Self {
        Self { decisions, ..self.clone() }
    }

    /// A reboot that was asked for before the fault came is no answer to it, and ends nothing.
    pub(super) fn note_reboot_command(&mut self, boot: &BootId) {
        if self.is_due || self.decisions.has(Source::Automatic) {
            self.reboot_asked_in = Some(boot.clone());
        }
    }
}
