//! The phase of each slot in the ledger, told from its Node and its NodeState.

use std::borrow::Cow;
use std::time::Duration;

use super::service;
use crate::model::job_kind::JobKind;
use crate::model::ledger::Slot;
use crate::model::node_state::{Grant, JobState, Status};
use crate::model::period::Period;
use crate::model::selection::Selector;
use crate::model::wait::WaitCode;
use crate::planner::cordon::Cordon;
use crate::planner::drain::report::{DrainReport, Drained};
use crate::planner::eligibility;
use crate::planner::fleet::{Fleet, Node, State};
use crate::planner::quarantine;
use crate::planner::reason::{Displacement, NotBack, Reason};
use crate::planner::validated::ValidRollout;
use crate::planner::writes::DrainOrder;

/// `drain.skipWaitForDelete` for a repair or a requested reboot. A process on a lost GPU may never
/// end, and then only the reboot removes it.
const REQUEST_SKIPS_WAIT_AFTER: Period = Period::minutes(5);

/// A slot normally goes from `Granted` through `Working`, `Returning` and `Verified` to `Closed`.
/// It counts against the limits in every phase.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    /// The agent has not claimed the slot, so it can still be taken back.
    Granted,
    /// The slot is being taken back unclaimed. The node may have another after `retry_after`.
    Displaced { cause: Displacement, retry_after: Duration },
    /// The agent has claimed the slot, and has not verified the node. A reboot is in this phase.
    Working,
    /// The job has failed. The node keeps the slot until it recovers or is set aside.
    Failed,
    /// The agent has closed this grant and asks for another, as after a restore of etcd.
    Abandoned,
    /// The node is overdue or deleted. It keeps the slot until it recovers or is set aside.
    Lost(Reason),
    /// The node is verified, but its scheduler does not have it back.
    Returning(NotBack),
    /// The node is verified and back, so the grant is to be closed.
    Verified,
    /// The grant is closed on the NodeState, so the slot may leave the ledger.
    Closed,
    /// The NodeState has been deleted, so nothing is known about the job.
    Unreported,
}

/// A slot in the ledger, with all that is known about its node.
pub struct Holder<'a> {
    pub slot: &'a Slot,
    /// The Rollout whose job the node runs. After a takeover, it is not the one in the slot.
    pub rollout_name: &'a str,
    pub rollout: Cow<'a, ValidRollout>,
    pub phase: Phase,
    /// The Node that the slot was granted to, unless it has been deleted.
    pub node: Option<&'a Node>,
    /// The NodeState that the slot may be delivered to, if its agent has reported.
    pub state: Option<&'a State>,
    pub status: Option<&'a Status>,
    pub drain: Option<&'a DrainReport>,
    /// What the Node should carry while the grant is open.
    pub wanted_cordon: Option<Cordon>,
    /// What keeps the node out of service, once it is verified.
    pub not_back: Option<NotBack>,
    /// An operator has quarantined the node, so that its failure holds nothing up.
    pub is_quarantined: bool,
}

impl<'a> Holder<'a> {
    pub(super) fn new(fleet: &'a Fleet, slot: &'a Slot) -> Self {
        let report = fleet.report(&slot.node, &slot.node_uid);
        let (state, status) = report.filter(|(state, _)| state.uid == slot.state_uid).unzip();
        let claimed_job =
            status.filter(|status| status.claim == slot.number).and_then(Status::job_under_way);
        let rollout_name = claimed_job.map_or(&slot.rollout, |job| &job.rollout);

        let mut rollout = fleet.rollout_or_stand_in(rollout_name);
        if rollout.kind().is_requested_by_node() {
            // A job of the node's own has no Rollout, so a Budget says how to drain for it.
            let mut budgets = fleet.budgets.iter().filter(|budget| budget.selects(&slot.labels));
            let mut drain =
                budgets.find_map(|budget| budget.spec.drain.clone()).unwrap_or_default();
            drain.skip_wait_for_delete.get_or_insert(REQUEST_SKIPS_WAIT_AFTER);
            if rollout.kind() == JobKind::ScheduledSelfTest {
                // Every pod is waited for, and so none is evicted. The agent then calls the test off.
                drain.wait_for = Some(Selector::default());
            }
            rollout.to_mut().spec.drain = drain;
        }
        let mut holder = Self {
            slot,
            rollout_name,
            rollout,
            phase: Phase::Unreported,
            node: fleet.node_of(slot),
            state,
            status,
            drain: fleet.drains.get(&slot.number),
            wanted_cordon: None,
            not_back: None,
            is_quarantined: quarantine::is_by_operator(fleet, &slot.node),
        };
        holder.not_back = holder.find_not_back(fleet);
        holder.wanted_cordon = holder.node.map(|node| holder.cordon_while_open(node));
        holder.phase = holder.find_phase(fleet);
        holder
    }

    fn cordon_while_open(&self, node: &Node) -> Cordon {
        if node.is_bare_metal {
            return Cordon::default();
        }
        let holding = node.cordon.holding(self.slot.number, &self.slot.rollout);
        if self.drains() { holding.cordoned(self.slot.number) } else { holding }
    }

    fn find_not_back(&self, fleet: &Fleet) -> Option<NotBack> {
        let status = self.status.filter(|status| status.claim >= self.slot.number)?;
        if !status.under_way {
            return service::why_not_back(fleet, &self.rollout, self.slot, self.node?, status);
        }
        // An agent that drains its node in Slurm ends its job only once Slurm has the node back.
        let is_resuming = status.waiting_code == Some(WaitCode::SlurmResume);
        status.waiting_for.clone().filter(|_| is_resuming).map(NotBack::Slurm)
    }

    /// The phase follows from three facts on the NodeState: the number that the controller has
    /// closed, the number that the agent has claimed, and whether the agent's job is under way.
    ///
    /// A rebooting node writes nothing, so its last report stands and it stays `Working`. Its taints
    /// are looked at only once it has reported that it is verified.
    fn find_phase(&self, fleet: &Fleet) -> Phase {
        if self.node.is_none() {
            return Phase::Lost(Reason::NodeDeleted { node: self.slot.node.clone() });
        }
        let limit = self.rollout.spec.return_within.get();
        let heard = self.state.map_or(self.slot.since, |state| state.heard.max(self.slot.since));
        let is_silent = fleet.has_been_silent(heard, limit);
        let silent = Phase::Lost(Reason::SilentTooLong { node: self.slot.node.clone(), limit });
        let (Some(state), Some(status)) = (self.state, self.status) else {
            return if is_silent { silent } else { Phase::Unreported };
        };

        if state.spec.closed >= self.slot.number {
            return Phase::Closed;
        }
        if status.claim < self.slot.number {
            return Phase::Granted;
        }
        let returning_since = self.open_grant().and_then(|grant| grant.returning);
        let job_state = status.job_under_way().map(|job| job.state);
        match self.not_back.clone() {
            None if !status.under_way => Phase::Verified,
            _ if is_silent => silent,
            None if job_state == Some(JobState::NeedsSlot) => Phase::Abandoned,
            None if job_state == Some(JobState::Failed) => Phase::Failed,
            None => Phase::Working,
            Some(cause) if returning_since.is_some_and(|at| fleet.has_been_silent(at, limit)) => {
                Phase::Lost(Reason::NotReturned { node: self.slot.node.clone(), cause })
            }
            Some(cause) => Phase::Returning(cause),
        }
    }

    /// The grant on the holder's NodeState, unless it is closed.
    pub fn open_grant(&self) -> Option<&'a Grant> {
        self.state?.spec.open_grant()
    }

    /// Whether the holder is lost because its agent has not reported within `returnWithin`.
    pub fn is_silent(&self) -> bool {
        matches!(self.phase, Phase::Lost(Reason::SilentTooLong { .. }))
    }

    pub fn counts_against_failure_limit(&self) -> bool {
        self.has_failed() && !self.is_quarantined
    }

    /// Whether the holder has failed or is lost. A node that was set aside may fail again before it
    /// has claimed its new slot, and counts all the way back out.
    pub fn has_failed(&self) -> bool {
        let job = self.status.and_then(Status::job_under_way);
        matches!(self.phase, Phase::Lost(_))
            || job.is_some_and(|job| job.state == JobState::Failed)
            || (self.is_ending() && self.is_out_of_service())
    }

    /// Whether the holder is to be set aside, if `failureLimit` has room. A failed node keeps its slot
    /// for a reboot that an operator has asked for.
    pub fn may_be_set_aside(&self) -> bool {
        let reboots = self.status.and_then(Status::job_under_way).is_some_and(|job| job.reboots);
        !self.slot.leaving && self.has_failed() && !(reboots && self.phase == Phase::Failed)
    }

    /// Whether the node is not verified, or is being set aside before Kubernetes has it back. A node
    /// that has not reported counts as out of service.
    pub fn is_out_of_service(&self) -> bool {
        self.status.is_none_or(|status| status.under_way)
            || (self.slot.leaving && self.not_back.is_some())
    }

    /// Whether the grant is to be closed, or has been.
    pub fn is_ending(&self) -> bool {
        self.slot.leaving
            || matches!(
                self.phase,
                Phase::Displaced { .. } | Phase::Abandoned | Phase::Verified | Phase::Closed
            )
    }

    /// Whether the job needs the node drained.
    pub fn drains(&self) -> bool {
        let job = self.status.and_then(|status| status.job.as_ref());
        self.slot.drains || job.is_some_and(|job| job.drains && job.rollout == self.rollout_name)
    }

    /// Whether the agent has been told that the node is drained. That does not carry over to a Node
    /// that has registered again, since it came back schedulable.
    pub fn was_drained(&self) -> bool {
        self.state.is_some_and(|state| state.spec.node_uid == self.slot.node_uid)
            && self.open_grant().is_some_and(|grant| grant.drained)
    }

    /// How far the drain has come, once it has listed the node's pods.
    pub fn drained(&self) -> Option<&'a Drained> {
        Some(&self.drain?.drained)
    }

    pub fn has_wanted_cordon(&self) -> bool {
        self.node.map(|node| &node.cordon) == self.wanted_cordon.as_ref()
    }

    /// The drain starts only once the cordon has been read back. Otherwise a pod could land on the
    /// node after its pods were listed.
    pub fn is_being_drained(&self) -> bool {
        matches!(self.phase, Phase::Granted | Phase::Working | Phase::Failed)
            && self.node.is_some_and(|node| !node.is_bare_metal)
            && !self.is_ending()
            && self.drains()
            && self.has_wanted_cordon()
    }

    pub fn drain_order(&self) -> Option<DrainOrder> {
        self.is_being_drained().then(|| DrainOrder {
            node: self.slot.node.clone(),
            settings: self.rollout.spec.drain.clone(),
            recorded: self.node.and_then(|node| node.cordon.slot()?.pods),
        })
    }

    /// Why a node that has claimed its slot must stop before its next stage.
    pub fn blocked_reason(&self) -> Option<Reason> {
        if self.phase == Phase::Granted {
            return None;
        }
        eligibility::after_claim(&self.rollout, self.node?)
    }
}
