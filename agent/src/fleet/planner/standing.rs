//! Where each node stands in each Rollout, and the one thing that it waits for.

use std::collections::BTreeMap;

use super::Situation;
use super::holders::{Holder, Phase};
use crate::cluster::node_state::JobState;
use crate::fleet::eligibility::{self, Obstacle};
use crate::fleet::model::{Node, Policy};

/// By Rollout, then by node.
pub type Standings = BTreeMap<String, BTreeMap<String, Standing>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Done,
    Ignored,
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
            Self::Waiting(_) => "waiting",
            Self::Blocked(_) => "blocked",
            Self::InProgress(_) => "in_progress",
            Self::Failed(_) => "failed",
            Self::Lost(_) => "lost",
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Done => None,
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

pub(super) fn of_all(
    situation: &Situation,
    holders: &[Holder],
    refusals: &BTreeMap<&str, String>,
) -> Standings {
    let fleet = situation.fleet;
    let mut all = Standings::new();
    for policy in &fleet.rollouts {
        let selected = fleet.nodes.iter().filter(|(_, node)| policy.selects(&node.labels));
        let standing = |(name, node): (&String, _)| {
            (name.clone(), without_slot(situation, policy, name, node, refusals))
        };
        all.insert(policy.name().to_owned(), selected.map(standing).collect());
    }
    // These count wherever their labels have gone, and ahead of a new Node of the same name.
    for holder in holders {
        all.entry(holder.rollout.to_owned())
            .or_default()
            .insert(holder.slot.node.clone(), holder.standing());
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
        all.entry(slot.rollout.clone()).or_default().insert(slot.node.clone(), standing);
    }
    all
}

fn without_slot(
    situation: &Situation,
    policy: &Policy,
    name: &str,
    node: &Node,
    refusals: &BTreeMap<&str, String>,
) -> Standing {
    let fleet = situation.fleet;
    let status = fleet.report(name, &node.uid).map(|(_, status)| status);
    let job = status.and_then(|status| status.job.as_ref());
    let own_job = job.filter(|job| job.id.as_ref() == Some(&policy.work.id));
    let agent = status.and_then(|status| status.waiting_for.clone());
    if status.is_some_and(|status| status.done.contains(&policy.work.id)) {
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
    match (own_job.map(|job| job.state), job) {
        (Some(JobState::NeedsSlot), _) => Standing::Waiting(
            refusals.get(name).cloned().unwrap_or_else(|| "the controller".into()),
        ),
        (Some(_), _) => Standing::InProgress(agent.unwrap_or_else(|| "its prepare stage".into())),
        (None, Some(other)) if other.rollout != policy.name() => {
            Standing::Waiting(format!("its job for the Rollout {}", other.rollout))
        }
        (None, _) => {
            Standing::Waiting(agent.unwrap_or_else(|| "its agent to take up the work".into()))
        }
    }
}
