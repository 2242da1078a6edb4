//! The one cause that each node is counted under.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::model::finding::Verdict;
use crate::model::node_state::JobState;
use crate::planner::explain::progress::ProgressState;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::quarantine;

/// In the order in which totals are shown. Programs branch on the words.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Ready,
    Maintenance,
    Failed,
    Lost,
    Hardware,
    Down,
    Quarantined,
    Cordoned,
    Silent,
    Unknown,
    NoAgent,
}

impl Cause {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The first cause that applies. `states` has the node's progress in each Rollout.
    pub(super) fn of(fleet: &Fleet, name: &str, node: &Node, states: &[ProgressState]) -> Self {
        let report = fleet.report(name, &node.uid);
        let status = report.map(|(_, status)| status);
        let verdict = status.and_then(|status| Some(status.health.as_ref()?.verdict));
        if quarantine::in_force(fleet, name, node).is_some() {
            Self::Quarantined
        } else if states.contains(&ProgressState::Lost) {
            Self::Lost
        } else if states.contains(&ProgressState::Failed)
            || status.is_some_and(|status| status.job_in(JobState::Failed).is_some())
        {
            Self::Failed
        } else if fleet.ledger.slots.iter().any(|slot| slot.is_for(name, &node.uid))
            || status.is_some_and(|status| status.under_way)
        {
            Self::Maintenance
        } else if node.is_down() {
            Self::Down
        } else if report.is_some_and(|(state, status)| fleet.has_missed_heartbeats(state, status)) {
            Self::Silent
        } else if verdict.or(node.hardware) == Some(Verdict::NotReady) {
            Self::Hardware
        } else if node.cordon.unschedulable {
            Self::Cordoned
        } else if status.is_none() {
            Self::NoAgent
        } else if verdict == Some(Verdict::Ready) {
            Self::Ready
        } else {
            Self::Unknown
        }
    }

    /// Completes "the node ...".
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Ready => "has passed its checks",
            Self::Maintenance => "holds a slot, or is in the middle of a job",
            Self::Failed => "has a failed job, is set aside, or has a new fault in a soak",
            Self::Lost => "is overdue from maintenance",
            Self::Hardware => "has a fatal finding",
            Self::Down => "is not Ready in Kubernetes",
            Self::Quarantined => "is out of service until it is released",
            Self::Cordoned => "is cordoned, with no job under way",
            Self::Silent => "has an agent that has missed its heartbeats",
            Self::Unknown => "has a check that could not be read",
            Self::NoAgent => "has had no report from an agent",
        }
    }
}
