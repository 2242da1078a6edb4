//! How many GPUs are out of service now, and why. Each node counts under one cause.

use std::collections::BTreeMap;

use crate::model::finding::Verdict;
use crate::model::job_kind::JobKind;
use crate::model::quarantine::Source;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::{gpu_time, quarantine};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Rollout,
    Repair,
    Reboot,
    SelfTest,
    Quarantine,
    Hardware,
    /// The Node is not Ready, or the agent of a host with no Node is silent.
    Down,
    /// Someone else has cordoned the Node.
    Cordon,
}

impl Cause {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    fn of_job(kind: JobKind) -> Self {
        match kind {
            JobKind::Rollout => Self::Rollout,
            JobKind::Repair => Self::Repair,
            JobKind::Reboot => Self::Reboot,
            JobKind::SelfTest | JobKind::ScheduledSelfTest => Self::SelfTest,
        }
    }
}

pub fn gpus_by_cause(fleet: &Fleet) -> BTreeMap<Cause, u64> {
    let drained = fleet.ledger.all().filter(|slot| slot.drains);
    let jobs: BTreeMap<_, _> =
        drained.map(|slot| (slot.node.as_str(), JobKind::of(&slot.rollout))).collect();
    let mut gpus = BTreeMap::<_, u64>::new();
    for (name, node) in &fleet.nodes {
        if let Some(cause) = cause(fleet, name, node, jobs.get(name.as_str()).copied()) {
            let sum = gpus.entry(cause).or_default();
            *sum = sum.saturating_add(gpu_time::gpus_of(fleet, name));
        }
    }
    gpus
}

/// An operator's quarantine comes before a job, since the node would be out without the job too.
fn cause(fleet: &Fleet, name: &str, node: &Node, job: Option<JobKind>) -> Option<Cause> {
    let quarantine = quarantine::in_force(fleet, name, node).map(|quarantine| quarantine.source);
    match (quarantine, job) {
        (Some(Source::Operator), _) | (Some(Source::Automatic), None) => Some(Cause::Quarantine),
        (_, Some(kind)) => Some(Cause::of_job(kind)),
        _ if verdict(fleet, name, node) == Some(Verdict::NotReady) => Some(Cause::Hardware),
        _ if node.is_down() || (node.is_bare_metal && is_silent(fleet, name, node)) => {
            Some(Cause::Down)
        }
        _ => node.cordon.unschedulable.then_some(Cause::Cordon),
    }
}

/// The verdict in the Node's condition, or the one that a host with no Node would have there.
pub fn verdict(fleet: &Fleet, name: &str, node: &Node) -> Option<Verdict> {
    if !node.is_bare_metal {
        return node.hardware;
    }
    let reported = fleet.report(name, &node.uid).and_then(|(_, status)| status.health.as_ref());
    Some(match reported {
        Some(health) if !is_silent(fleet, name, node) => health.verdict,
        _ => Verdict::Unknown,
    })
}

fn is_silent(fleet: &Fleet, name: &str, node: &Node) -> bool {
    let report = fleet.report(name, &node.uid);
    report.is_some_and(|(state, status)| fleet.has_been_silent(state.heard, status.silent_after()))
}
