//! Where each slot in the ledger stands.

use std::borrow::Cow;
use std::time::Duration;

use super::fleet::{Drained, Fleet, Node, State};
use super::marks::Marks;
use super::policy::{ValidBudget, ValidRollout};
use super::situation::Situation;
use super::windows::Opening;
use super::{DrainOrder, eligibility};
use crate::model::ledger::Slot;
use crate::model::node_state::{JobState, Status};
use crate::text::brief;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    /// Not yet claimed, so it can still be withdrawn.
    Granted,
    /// To be withdrawn. The node may have another grant after `pause`.
    Displaced {
        reason: String,
        pause: Duration,
    },
    /// Claimed. Nothing but the agent's word that it is verified, or a setting aside, ends this.
    Working,
    Failed(String),
    Lost(String),
    /// Verified, but this taint shows that Kubernetes does not have the node back.
    Returning(String),
    Verified,
    /// The NodeState says so, and the slot may leave the ledger.
    Closed,
    /// Its NodeState has been deleted, so nothing is known.
    Unheard,
}

pub struct Holder<'a> {
    pub slot: &'a Slot,
    /// The one whose job it is. After a takeover, that is not the one that it was granted for.
    pub rollout: &'a str,
    pub phase: Phase,
    pub status: Option<&'a Status>,
    pub policy: Cow<'a, ValidRollout>,
    pub node: Option<&'a Node>,
    pub state: Option<&'a State>,
    pub drained: Option<&'a Drained>,
    /// What the Node should carry while the slot is open.
    pub wanted_marks: Option<Marks>,
}

impl<'a> Holder<'a> {
    pub fn assess(fleet: &'a Fleet, slot: &'a Slot) -> Self {
        let report = fleet
            .report(&slot.node, &slot.node_uid)
            .filter(|(state, _)| state.uid == slot.state_uid);
        let (state, status) = report.unzip();
        let job = status
            .filter(|it| it.claim == slot.number && it.under_way)
            .and_then(|it| it.job.as_ref());
        let rollout = job.map_or(&slot.rollout, |job| &job.rollout);
        let mut holder = Self {
            slot,
            rollout,
            phase: Phase::Unheard,
            status,
            policy: fleet.policy_or_departed(rollout),
            node: fleet.node_of(slot),
            state,
            drained: fleet.drains.get(&slot.number),
            wanted_marks: None,
        };
        if holder.policy.is_petition() {
            let mut rules = fleet.budgets.iter().filter(|it| it.selects(&slot.labels));
            let drain = rules.find_map(|it| it.spec.drain.clone());
            holder.policy.to_mut().spec.drain = drain.unwrap_or_default();
        }
        holder.wanted_marks = holder.node.map(|node| {
            if node.is_bare_metal {
                Marks::default()
            } else {
                node.marks.holding(slot.number, holder.drains())
            }
        });
        holder.phase = holder.find_phase(fleet);
        holder
    }

    fn find_phase(&self, fleet: &Fleet) -> Phase {
        let Some(node) = self.node else { return Phase::Lost("its Node was deleted".into()) };
        let limit = self.policy.spec.return_within.get();
        let heard = self.state.map_or(self.slot.since, |state| state.heard.max(self.slot.since));
        let lost = fleet
            .has_been_silent(heard, limit)
            .then(|| Phase::Lost(format!("silent for over {}", brief(limit))));
        let Some((state, status)) = self.state.zip(self.status) else {
            return lost.unwrap_or(Phase::Unheard);
        };
        if state.spec.closed >= self.slot.number {
            Phase::Closed
        } else if status.claim < self.slot.number {
            Phase::Granted
        } else if status.under_way {
            let failure = status.job_in(JobState::Failed);
            let failed = failure.map(|job| {
                Phase::Failed(format!(
                    "{}: {}",
                    job.stage,
                    job.cause.as_deref().unwrap_or("failed")
                ))
            });
            lost.or(failed).unwrap_or(Phase::Working)
        } else if let Some(taint) = eligibility::still_down(&self.policy, node) {
            let since = state.spec.open_grant().and_then(|grant| grant.returning);
            let overdue = since.filter(|since| fleet.has_been_silent(*since, limit));
            let overdue = overdue.map(|_| {
                Phase::Lost(format!("verified, but tainted {taint} for over {}", brief(limit)))
            });
            lost.or(overdue).unwrap_or_else(|| Phase::Returning(taint.to_string()))
        } else {
            Phase::Verified
        }
    }

    pub fn consider_displacing(&mut self, situation: &Situation) {
        if self.phase == Phase::Granted
            && let Some((reason, pause)) = self.displacement(situation)
        {
            self.phase = Phase::Displaced { reason, pause };
        }
    }

    fn displacement(&self, situation: &Situation) -> Option<(String, Duration)> {
        let (fleet, policy) = (situation.fleet, &*self.policy);
        let (node, state, status) = (self.node?, self.state?, self.status?);
        let is_wanted = (status.under_way || policy.selects(&node.labels))
            && status
                .job
                .as_ref()
                .is_some_and(|job| job.rollout == self.rollout && job.state != JobState::Failed);
        let is_wanted =
            is_wanted || (!status.under_way && status.requested() == Some(self.rollout));
        let at_once = (eligibility::before_claim(fleet, policy, &self.slot.node, node)
            .map(|it| it.to_string()))
        .or_else(|| situation.stoppage(policy, status.under_way).map(String::from))
        .or_else(|| {
            let is_closed = |(_, it): &(&ValidBudget, Opening)| matches!(it, Opening::From(_));
            self.windows(situation)
                .find(is_closed)
                .map(|(rule, _)| format!("the window of the Budget {} has closed", rule.name))
        })
        .or_else(|| {
            // Its place was in a batch of the edit before, and must not let it skip the new ramp.
            let mut batches = situation.batches.iter().filter(|it| it.rollout == policy.name());
            let is_paced =
                !status.under_way && policy.strategy(policy.part_of(&node.labels)).is_some();
            (is_paced && !batches.any(|it| it.members.contains_key(&self.slot.node)))
                .then(|| "the batches have started afresh".into())
        })
        .or_else(|| (!is_wanted).then(|| "it no longer needs the slot".into()));
        if let Some(reason) = at_once {
            return Some((reason, Duration::ZERO));
        }
        let grant = state.spec.open_grant().filter(|grant| grant.number == self.slot.number)?;
        let (since, limit, what) = if self.drains() && (!grant.drained || status.drains_itself) {
            (self.slot.since, policy.spec.drain.timeout?.get(), "the drain did not end")
        } else {
            (
                grant.since.max(fleet.awake_since),
                fleet.claim_within,
                "its agent did not claim the slot",
            )
        };
        let cause = match self.drained {
            Some(Drained::Soon(pod)) => format!(": pod {pod} was still there"),
            Some(Drained::Obstructed(obstacle)) => format!(": {obstacle}"),
            Some(Drained::Yes) | None => String::new(),
        };
        let reason = format!("{what} within {}{cause}", brief(limit));
        (fleet.now.since(since) > limit).then_some((reason, policy.spec.drain.retry_after.get()))
    }

    /// Of each Budget that counts this slot.
    pub fn windows<'s>(
        &'s self,
        situation: &'s Situation,
    ) -> impl Iterator<Item = (&'s ValidBudget, Opening)> {
        let counts = |rule: &ValidBudget| {
            rule.selects(&self.slot.labels) || self.node.is_some_and(|it| rule.selects(&it.labels))
        };
        situation
            .fleet
            .budgets
            .iter()
            .zip(situation.openings.iter().copied())
            .filter(move |(rule, _)| counts(rule))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed(_) | Phase::Lost(_))
            || (self.slot.leaving && self.is_out_of_service())
    }

    /// Not verified, or being set aside before Kubernetes has it back. True also if we cannot tell.
    pub fn is_out_of_service(&self) -> bool {
        self.status.is_none_or(|status| status.under_way)
            || (self.slot.leaving && self.is_returning())
    }

    pub fn is_returning(&self) -> bool {
        self.status.is_some_and(|status| status.claim >= self.slot.number && !status.under_way)
            && self.node.is_some_and(|node| eligibility::still_down(&self.policy, node).is_some())
    }

    /// Whether the grant is to be closed, or has been.
    pub fn is_ending(&self) -> bool {
        self.slot.leaving
            || matches!(self.phase, Phase::Displaced { .. } | Phase::Verified | Phase::Closed)
    }

    pub fn drains(&self) -> bool {
        self.slot.drains
            || self
                .status
                .and_then(|it| it.job.as_ref())
                .is_some_and(|job| job.drains && job.rollout == self.rollout)
    }

    pub fn was_drained(&self) -> bool {
        self.state.and_then(|state| state.spec.open_grant()).is_some_and(|grant| grant.drained)
    }

    pub fn is_marked(&self) -> bool {
        self.node.map(|node| &node.marks) == self.wanted_marks.as_ref()
    }

    /// Pods are listed only once the cordon has been seen, or one could land after the listing.
    pub fn drain_order(&self) -> Option<(u64, DrainOrder)> {
        let order = || DrainOrder {
            node: self.slot.node.clone(),
            settings: self.policy.spec.drain.clone(),
        };
        let is_due = matches!(self.phase, Phase::Granted | Phase::Working | Phase::Failed(_));
        let has_pods = self.node.is_some_and(|it| !it.is_bare_metal);
        (is_due && has_pods && !self.is_ending() && self.drains() && self.is_marked())
            .then(|| (self.slot.number, order()))
    }

    /// Why a node that has claimed must stop before its next stage.
    pub fn blockage(&self) -> Option<eligibility::Obstacle> {
        eligibility::after_claim(&self.policy, self.node?).filter(|_| self.phase != Phase::Granted)
    }

    /// The one thing that this holder is waiting for.
    pub fn waiting_for(&self) -> String {
        let agent = self.status.and_then(|status| status.waiting_for.clone());
        let obstacle = self.state.and_then(|it| it.spec.open_grant()?.obstacle.as_ref());
        let is_draining = self.drains() && !self.was_drained();
        match (&self.phase, self.drained) {
            (Phase::Failed(cause) | Phase::Lost(cause), _) => cause.clone(),
            (Phase::Returning(taint), _) => format!("Kubernetes to lift the taint {taint}"),
            (Phase::Displaced { .. } | Phase::Verified | Phase::Closed, _) => {
                "its slot to be released".into()
            }
            (Phase::Unheard, _) => "its agent to report".into(),
            _ if is_draining && let Some(obstacle) = obstacle => format!("the drain: {obstacle}"),
            (_, Some(Drained::Obstructed(obstacle))) => format!("the drain: {obstacle}"),
            (_, Some(Drained::Soon(pod))) => format!("the drain: pod {pod} is still there"),
            _ if is_draining => "the drain".into(),
            (Phase::Granted, _) => agent
                .filter(|_| self.status.is_some_and(|it| it.drains_itself))
                .unwrap_or_else(|| "its agent to claim the slot".into()),
            (Phase::Working, _) => agent.unwrap_or_else(|| "its job to end".into()),
        }
    }
}
