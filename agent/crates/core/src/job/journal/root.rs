//! The top level of `journal.json`: what is installed, what is queued, and what holds for the whole node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::failure::FailureReason;
use super::grant::Grant;
use super::ids::{Revision, StepId};
use super::job::{Job, Target};
use crate::job::quarantine_state::QuarantineState;
use crate::job::requests::NodeRequests;
use crate::job::self_tests::SelfTests;
use crate::model::hold::Hold;
use crate::model::job_kind::JobKind;
use crate::model::names::{Name, Version};
use crate::model::package::Stage;
use crate::model::time::Timer;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub last_revision: Revision,
    pub last_step: StepId,
    pub installed: BTreeMap<Name, Installed>,
    /// Packages that a job changed and did not finish. They are in no known state.
    pub unsettled: BTreeMap<Name, Unsettled>,
    /// `deserialize_with` makes this key required, like those of [`Job`] that have it. A damaged key
    /// must not read as "no job", which would free the slot.
    #[serde(deserialize_with = "Option::deserialize")]
    pub job: Option<Job>,
    pub queue: Vec<QueueEntry>,
    /// How the latest revisions ended, for an `apply` that is waiting to hear.
    pub ended: Vec<(Revision, Ending)>,
    /// The latest grant from a coordinator. Read it through [`SlotState`](crate::job::slot_state::SlotState).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
    /// The number of the cluster's latest request to retry or abandon a job that has been handled.
    #[serde(rename = "retryOrder", default, skip_serializing_if = "Option::is_none")]
    pub retry_request: Option<u64>,
    /// The revisions in the job and the queue that a coordinator asked for. An agent that stands
    /// alone must not take a slot for them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub coordinated: BTreeSet<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_timer: Option<Timer>,
    #[serde(rename = "petitions", default, skip_serializing_if = "NodeRequests::is_empty")]
    pub requests: NodeRequests,
    #[serde(default, skip_serializing_if = "QuarantineState::is_empty")]
    pub quarantine: QuarantineState,
    /// We have drained the node in Slurm for a fault or a quarantine. Read it through
    /// [`Journal::drain_ownership`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slurm_fault_drain: bool,
    /// When Slurm was last asked, someone else had the node drained or down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slurm_drained_by_other: bool,
    #[serde(default, skip_serializing_if = "SelfTests::is_empty")]
    pub self_tests: SelfTests,
}

/// What the journal knows of the node's drain in Slurm, whose `Reason` Slurm can overwrite.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DrainOwnership {
    /// The drain is ours, and the job ends only once Slurm has the node back.
    pub by_job: bool,
    /// The drain is ours, and stays until the node is ready.
    pub for_fault: bool,
    /// The journal has a quarantine or a release. If it has neither, it was lost, and a quarantine
    /// in Slurm's `Reason` stands.
    pub knows_quarantine: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Installed {
    pub rollout: Name,
    pub version: Version,
    pub revision: Revision,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<StepId>,
    pub since: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unsettled {
    pub rollout: Name,
    pub target: Target,
    pub stage: Stage,
    pub reason: FailureReason,
    pub since: Timestamp,
}

/// A Rollout that waits for its turn.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueEntry {
    pub rollout: Name,
    pub revision: Revision,
    pub may_interrupt: bool,
    /// The job that had already failed when this was asked for.
    pub after_failure_of: Option<Revision>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// A later revision took its place.
    Replaced,
    /// The job failed, and a later revision took its place or an operator dropped it.
    Failed,
    /// When its turn came, it needed an interrupt that nobody had allowed.
    Refused,
}

impl Journal {
    pub fn next_step(&self) -> StepId {
        StepId(self.last_step.0.saturating_add(1))
    }

    /// The revisions whose documents are still needed.
    pub fn revisions(&self) -> BTreeSet<Revision> {
        let installed = self.installed.values().map(|installed| installed.revision);
        let changing = self.unfinished_targets().map(|target| target.revision);
        installed.chain(changing).chain(self.open_revisions()).collect()
    }

    /// The fetched contents that are still needed, if only for an uninstall.
    pub fn contents(&self) -> BTreeSet<StepId> {
        let installed = self.installed.values().map(|installed| installed.content);
        let changing = self.unfinished_targets().map(|target| target.content);
        installed.chain(changing).flatten().collect()
    }

    fn unfinished_targets(&self) -> impl Iterator<Item = &Target> {
        let unsettled = self.unsettled.values().map(|unsettled| &unsettled.target);
        self.job.iter().flat_map(|job| &job.targets).chain(unsettled)
    }

    pub fn is_idle(&self) -> bool {
        self.job.is_none() && self.queue.is_empty()
    }

    /// The revisions of the job and of the queue.
    pub fn open_revisions(&self) -> impl Iterator<Item = Revision> {
        let queued = self.queue.iter().map(|entry| entry.revision);
        self.job.iter().map(|job| job.revision).chain(queued)
    }

    pub fn drain_ownership(&self) -> DrainOwnership {
        DrainOwnership {
            by_job: self.job.as_ref().is_some_and(|job| job.owns_slurm_drain),
            for_fault: self.slurm_fault_drain,
            knows_quarantine: !self.quarantine.decisions.is_empty(),
        }
    }

    pub(in crate::job) fn set_drain_ownership(&mut self, owned: DrainOwnership) {
        self.slurm_fault_drain = owned.for_fault;
        if let Some(job) = &mut self.job {
            job.owns_slurm_drain = owned.by_job;
        }
    }

    pub fn failed_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.failure().is_some())
    }

    /// The job, if the node has requested it for itself.
    pub fn requested_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.kind().is_requested_by_node())
    }

    /// A request's package installs nothing, so it is forgotten once its job has ended.
    pub(in crate::job) fn set_requests(&mut self, requests: NodeRequests) {
        self.quarantine.is_due = requests.needs_person.is_some()
            && (self.quarantine.is_due || self.requests.needs_person.is_none());
        self.requests = requests;
        if self.requested_job().is_none() {
            self.installed.retain(|name, _| JobKind::of(name) == JobKind::Rollout);
            self.unsettled.retain(|name, _| JobKind::of(name) == JobKind::Rollout);
        }
    }
}
