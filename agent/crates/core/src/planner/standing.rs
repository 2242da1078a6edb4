//! Where each node stands in each Rollout, and the one thing that it waits for.

use std::collections::BTreeMap;

use super::eligibility::{self, Obstacle};
use super::fleet::Node;
use super::grants::Refusals;
use super::holders::{Holder, Phase};
use super::petitions;
use super::policy::ValidRollout;
use super::situation::Situation;
use crate::model::node_state::JobState;

/// By Rollout, then by node.
pub type Standings<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Standing>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Done,
    Ignored,
    /// It has not been given the work yet.
    Queued,
    Waiting(String),
    Blocked(Obstacle),
    InProgress(String),
    Failed(String),
    Lost(String),
}

impl Standing {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Ignored => "ignored",
            Self::Queued | Self::Waiting(_) => "waiting",
            Self::Blocked(_) => "blocked",
            Self::InProgress(_) => "in_progress",
            Self::Failed(_) => "failed",
            Self::Lost(_) => "lost",
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Done => None,
            Self::Queued => Some("its turn".into()),
            Self::Ignored => Some(Obstacle::Ignored.to_string()),
            Self::Blocked(obstacle) => Some(obstacle.to_string()),
            Self::Waiting(it) | Self::InProgress(it) | Self::Failed(it) | Self::Lost(it) => {
                Some(it.clone())
            }
        }
    }
}

impl Holder<'_> {
    pub fn standing(&self) -> Standing {
        match (&self.phase, self.blockage()) {
            (Phase::Failed(cause), _) => Standing::Failed(cause.clone()),
            (Phase::Lost(cause), _) => Standing::Lost(cause.clone()),
            (Phase::Working, Some(obstacle)) => Standing::Blocked(obstacle),
            _ if self.has_failed() => Standing::Failed("being set aside".into()),
            _ => Standing::InProgress(self.waiting_for()),
        }
    }
}

pub fn of_all<'a>(situation: &Situation<'a, '_>, refusals: &Refusals) -> Standings<'a> {
    let fleet = situation.fleet;
    let mut all = Standings::new();
    for policy in &fleet.rollouts {
        let selected = fleet.nodes.iter().filter(|(_, node)| policy.selects(&node.labels));
        let standing = |(name, node): (&'a String, _)| {
            (name.as_str(), without_slot(situation, policy, name, node, refusals))
        };
        let mut nodes: BTreeMap<_, _> = selected.map(standing).collect();
        let batches = situation.batches.iter().filter(|it| it.rollout == policy.name());
        for (name, fault) in batches.flat_map(|it| &it.faults) {
            let failed = || Standing::Failed(format!("a new fault during the soak: {fault}"));
            nodes.get_mut(name.as_str()).into_iter().for_each(|it| *it = failed());
        }
        all.insert(policy.name(), nodes);
    }
    for it in petitions::all(fleet, situation.census) {
        let obstacle = eligibility::before_claim(
            fleet,
            &fleet.policy_or_departed(it.rollout),
            it.name,
            it.node,
        );
        all.entry(it.rollout)
            .or_default()
            .insert(it.name, obstacle.map_or(Standing::Queued, Standing::Blocked));
    }
    // These count wherever their labels have gone, and ahead of a new Node of the same name.
    for holder in &situation.holders {
        all.entry(holder.rollout).or_default().insert(&holder.slot.node, holder.standing());
    }
    for slot in &fleet.ledger.set_aside {
        let report = fleet.node_of(slot).and_then(|node| fleet.report(&slot.node, &node.uid));
        let standing = match report
            .filter(|(state, status)| fleet.now.since(state.heard) <= status.silent_after())
        {
            None if fleet.node_of(slot).is_none() => {
                Standing::Lost("set aside, and its Node was deleted".into())
            }
            None => Standing::Lost("set aside, and its agent is silent".into()),
            Some((_, status)) => {
                let cause = status.job.as_ref().and_then(|job| job.cause.as_ref());
                let detail =
                    cause.or(refusals.get(slot.node.as_str())).or(status.waiting_for.as_ref());
                Standing::Failed(
                    detail.map_or_else(|| "set aside".into(), |it| format!("set aside; {it}")),
                )
            }
        };
        all.entry(&slot.rollout).or_default().insert(&slot.node, standing);
    }
    all
}

fn without_slot(
    situation: &Situation,
    policy: &ValidRollout,
    name: &str,
    node: &Node,
    refusals: &Refusals,
) -> Standing {
    let fleet = situation.fleet;
    let (state, status) = fleet.report(name, &node.uid).unzip();
    let job = status.and_then(|status| status.job.as_ref());
    let own_job = job.filter(|job| job.id.as_ref() == Some(&policy.work.id));
    let agent = status.and_then(|status| status.waiting_for.clone());
    if status.is_some_and(|status| policy.is_done(status)) {
        return Standing::Done;
    }
    if let Some(job) =
        own_job.filter(|job| job.state == JobState::Failed && !eligibility::is_ignored(node))
    {
        return Standing::Failed(format!(
            "{}: {}",
            job.stage,
            job.cause.as_deref().unwrap_or("failed")
        ));
    }
    if let Some(other) =
        job.filter(|job| job.rollout != policy.name() && status.is_some_and(|it| it.under_way))
    {
        return Standing::Waiting(format!("its job for the Rollout {}", other.rollout));
    }
    match eligibility::before_claim(fleet, policy, name, node) {
        Some(Obstacle::Ignored) => return Standing::Ignored,
        Some(obstacle) => return Standing::Blocked(obstacle),
        None => {}
    }
    if let Some(stoppage) = situation.stoppage(policy, false) {
        return Standing::Waiting(stoppage.into());
    }
    let goes_first = |other: &ValidRollout| {
        other.selects(&node.labels)
            && status.is_some_and(|it| !other.is_done(it))
            && situation.stoppage(other, false).is_none()
            && eligibility::before_claim(fleet, other, name, node).is_none()
    };
    match (own_job.map(|job| job.state), job) {
        (Some(JobState::NeedsSlot), _) => {
            refusals.get(name).cloned().map_or(Standing::Queued, Standing::Waiting)
        }
        (Some(_), _) => Standing::InProgress(agent.unwrap_or_else(|| "its prepare stage".into())),
        (None, Some(other)) if other.rollout != policy.name() => {
            Standing::Waiting(format!("its job for the Rollout {}", other.rollout))
        }
        (None, _)
            if let Some(first) = situation
                .by_precedence
                .iter()
                .take_while(|it| it.name() != policy.name())
                .find(|it| goes_first(it)) =>
        {
            Standing::Waiting(format!("the Rollout {}, which goes first here", first.name()))
        }
        (None, _)
            if state.is_some_and(|it| it.spec.work.iter().all(|it| it.id != policy.work.id)) =>
        {
            Standing::Queued
        }
        (None, _) => {
            Standing::Waiting(agent.unwrap_or_else(|| "its agent to take up the work".into()))
        }
    }
}
