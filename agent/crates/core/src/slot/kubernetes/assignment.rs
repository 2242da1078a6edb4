//! What the controller has assigned to this node, and how that compares with the journal.

use std::sync::Arc;

use crate::job::journal::{GrantState, Job, LocalState};
use crate::job::quarantine_state::QuarantineState;
use crate::job::slot_state::{self, SlotState};
use crate::job::wait::WaitReason;
use crate::model::author::Author;
use crate::model::job_kind::JobKind;
use crate::model::node_state::{self, Requested, Spec, Status};
use crate::model::quarantine::{Decisions, Source};
use crate::model::rollout::Rollout;
use crate::model::self_test::SelfTestRequest;
use crate::model::time::Moment;

/// What this node's NodeState says, without whatever was meant for an earlier Node of this name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Assignment {
    /// False until the controller has written the spec for this Node.
    pub(super) is_addressed: bool,
    pub(super) work: Vec<AssignedRollout>,
    /// A Rollout in the spec that this agent cannot parse.
    pub unreadable: Option<String>,
    pub grant: Option<node_state::Grant>,
    /// No grant up to this number may be claimed or kept.
    pub(super) closed: u64,
    pub(super) retry: Option<u64>,
    pub(super) abandon: Option<u64>,
    requested: Option<Requested>,
    pub(super) self_test: Option<Box<SelfTestRequest>>,
    /// From the spec and the status together.
    pub quarantine: Decisions,
    is_quarantine_refused: bool,
    pub fault_drain: Option<node_state::FaultDrain>,
    /// The status as it is stored, which an earlier agent may have written.
    pub reported: Status,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(in crate::slot) struct AssignedRollout {
    pub id: String,
    pub(super) rollout: Arc<Rollout>,
    /// The controller does not let the node start on it now.
    pub(super) held: bool,
    /// The node had this before its job failed, so it is no answer to the failure.
    pub(super) predates_failure: bool,
    include_quarantined: bool,
    skip_cordoned: bool,
}

impl AssignedRollout {
    /// The controller holds such a Rollout too, but may not have heard of the quarantine yet.
    pub(super) fn awaits_release(&self, local: &LocalState) -> bool {
        !self.include_quarantined
            && local.journal.quarantine.in_force().is_some()
            && !SlotState::of(&local.journal).has_begun()
    }
}

impl Assignment {
    pub fn new(spec: &Spec, status: Option<&Status>, node_uid: &str) -> Self {
        let reported =
            status.filter(|status| status.node_uid == node_uid).cloned().unwrap_or_default();
        let quarantine = node_state::quarantine_decisions(spec, status, node_uid);
        if spec.node_uid != node_uid {
            return Self { quarantine, reported, ..Self::default() };
        }
        let (mut work, mut unreadable) = (Vec::new(), None);
        for entry in &spec.work {
            match serde_json::from_str::<Rollout>(&entry.document) {
                Ok(rollout) if rollout.validate().is_ok() => work.push(AssignedRollout {
                    id: entry.id.clone(),
                    rollout: rollout.into(),
                    held: entry.held,
                    include_quarantined: entry.include_quarantined,
                    skip_cordoned: entry.skip_cordoned,
                    predates_failure: spec
                        .before_failure
                        .iter()
                        .flatten()
                        .any(|id| *id == entry.id),
                }),
                _ => unreadable = Some(entry.rollout.clone()),
            }
        }
        Self {
            is_addressed: true,
            work,
            unreadable,
            grant: spec.open_grant().cloned(),
            closed: spec.closed,
            retry: spec.retry,
            abandon: spec.abandon,
            requested: spec.requested.clone(),
            self_test: spec.self_test.clone(),
            quarantine,
            is_quarantine_refused: spec.quarantine_refused,
            fault_drain: spec.fault_drain,
            reported,
        }
    }

    /// Drops a grant whose window closed before it was claimed.
    pub fn at(mut self, now: Moment) -> Self {
        let claim = self.reported.claim;
        self.grant
            .take_if(|grant| claim < grant.number && grant.claim_by.is_some_and(|end| now >= end));
        self
    }

    /// The assigned Rollout whose document is exactly this job's.
    pub(in crate::slot) fn work_of(
        &self,
        local: &LocalState,
        job: &Job,
    ) -> Option<&AssignedRollout> {
        let document = local.documents.get(&job.revision)?;
        self.work.iter().find(|assigned| assigned.rollout == *document)
    }

    /// The number of the grant, if the job needs one and could begin under it.
    pub fn claimable(&self, local: &LocalState) -> Option<u64> {
        let (grant, job) = (self.grant.as_ref()?, local.journal.job.as_ref()?);
        let fits = grant.rollout == *job.rollout && (grant.drained || !job.drains());
        let is_outdated = if job.has_begun() {
            self.edit_for_new_slot(local).is_some()
                || self.unreadable.as_deref() == Some(&*job.rollout)
        } else {
            self.edit_of_job(local).is_some()
        };
        let may_claim = fits && needs_grant(local) && !is_outdated;
        (may_claim && !self.must_stay_untouched(local, job)).then_some(grant.number)
    }

    /// Whether a quarantine, another's drain, or a fault that the job could wipe keeps the job from
    /// beginning. The controller takes such a grant back, but may not have heard of the cause yet.
    fn must_stay_untouched(&self, local: &LocalState, job: &Job) -> bool {
        if job.kind() != JobKind::Rollout || job.has_begun() {
            false
        } else if self.reported.drains_itself
            && local.journal.slurm_drained_by_other
            && self.work_of(local, job).is_some_and(|assigned| assigned.skip_cordoned)
        {
            true
        } else if local.journal.quarantine.in_force().is_some() {
            self.work_of(local, job).is_none_or(|assigned| assigned.awaits_release(local))
        } else {
            local.journal.requests.needs_person.is_some() && job.drains()
        }
    }

    /// The edit that must replace a job that was set aside, before the job claims a new slot.
    pub(super) fn edit_for_new_slot(&self, local: &LocalState) -> Option<&Arc<Rollout>> {
        self.edit_of_job(local).filter(|_| slot_state::awaits_new_slot(&local.journal))
    }

    /// The document of the job's Rollout, if it is no longer the one that the job was planned from.
    fn edit_of_job(&self, local: &LocalState) -> Option<&Arc<Rollout>> {
        let job = local.journal.job.as_ref()?;
        let current = self.work.iter().find(|assigned| assigned.rollout.name == job.rollout)?;
        let is_edit = local.documents.get(&job.revision) != Some(&current.rollout);
        is_edit.then_some(&current.rollout)
    }

    /// Whether the controller counts a slot for this node that the job has yet to claim, or has
    /// finished with while Kubernetes does not have the node back.
    pub fn has_slot(&self, local: &LocalState) -> bool {
        self.grant
            .as_ref()
            .is_some_and(|grant| grant.returning.is_some() || !has_closed(local, grant.number))
    }

    /// What the journal should say of the quarantine, if it says something else.
    pub fn quarantine_news(&self, local: &LocalState) -> Option<QuarantineState> {
        let known = &local.journal.quarantine;
        let mut state = known.with(known.decisions.clone().merged(&self.quarantine));
        // A refusal is of the quarantine that the controller has seen, and of no later one.
        state.is_refused = self.is_quarantine_refused
            && state.decisions.has(Source::Automatic)
            && state.decisions.automatic == self.quarantine.automatic;
        (state != *known).then_some(state)
    }

    pub(super) fn author_of(&self, request: u64) -> Option<Author> {
        let requested = self.requested.as_ref().filter(|requested| requested.number == request)?;
        Some(requested.author.clone())
    }

    /// What a node with no job waits for.
    pub fn idle_reason(&self) -> Option<WaitReason> {
        Some(WaitReason::Returning { awaits: self.grant.as_ref()?.awaits.clone()? })
    }

    /// The journal records a claim before it is sent, so a claim that only the cluster knows of
    /// means that the journal was lost.
    pub(in crate::slot) fn shows_lost_journal(&self, local: &LocalState) -> bool {
        let latest_known = local.journal.grant.map_or(0, |grant| grant.number);
        self.reported.under_way && self.reported.claim > latest_known
    }
}

/// Whether the journal has closed this grant, or a later one.
pub(super) fn has_closed(local: &LocalState, number: u64) -> bool {
    matches!(
        SlotState::of(&local.journal),
        SlotState::Released(last) | SlotState::SetAside(last) if last >= number
    )
}

/// Whether the controller may still take the node for hung in its reboot, and power-cycle it.
/// `assignment` is `None` until the NodeState has been read.
pub fn may_be_power_cycled(local: &LocalState, assignment: Option<&Assignment>) -> bool {
    local
        .journal
        .grant
        .is_some_and(|grant| grant.power_cycles && grant.state == GrantState::Claimed)
        && assignment.is_none_or(|read| read.reported.awaits_reboot())
}

pub(in crate::slot) fn needs_grant(local: &LocalState) -> bool {
    SlotState::of(&local.journal).claimed_grant().is_none()
        && slot_state::has_work_for_slot(&local.journal)
}
