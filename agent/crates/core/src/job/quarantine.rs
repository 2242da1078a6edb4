//! What the journal keeps of the node's quarantine, and which jobs it keeps from starting.

use serde::{Deserialize, Serialize};

use super::journal::{Journal, LocalState, QueueEntry};
use super::wait::WaitReason;
use crate::model::job_kind::JobKind;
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

/// What a quarantined node waits for.
pub fn wait_reason(journal: &Journal) -> Option<WaitReason> {
    let quarantine = journal.quarantine.in_force()?;
    let needs_operator =
        quarantine.source == Source::Automatic && journal.requests.needs_person.is_some();
    Some(WaitReason::Quarantined { quarantine, needs_operator })
}

/// Whether the job must wait for the node's release. One that has begun goes on.
pub fn blocks_job(journal: &Journal) -> bool {
    journal
        .job
        .as_ref()
        .is_some_and(|job| !job.has_begun() && blocks(journal, job.kind(), job.include_quarantined))
}

/// The first queued Rollout that need not wait for the node's release.
pub fn first_startable(local: &LocalState) -> Option<&QueueEntry> {
    local.journal.queue.iter().find(|entry| {
        let document = local.documents.get(&entry.revision);
        let is_included = document.is_some_and(|rollout| rollout.include_quarantined);
        !blocks(&local.journal, JobKind::of(&entry.rollout), is_included)
    })
}

/// A quarantined node requests no job of its own but an operator's reboot, which is never blocked.
fn blocks(journal: &Journal, kind: JobKind, is_included: bool) -> bool {
    kind == JobKind::Rollout && !is_included && journal.quarantine.in_force().is_some()
}
