//! Why a node still has its start-up taint.

use serde::Serialize;

use super::progress::FleetProgress;
use super::silence;
use crate::model::finding::Verdict;
use crate::model::wait::WaitCode;
use crate::planner::fleet::{Fleet, Node};
use crate::planner::new_nodes::{self, SelfTestState};
use crate::planner::readiness::{self, Unfit};
use crate::planner::reason::Reason;

#[derive(Serialize)]
pub struct StartupTaint<'a> {
    pub key: &'a str,
    pub reason: String,
    pub code: WaitCode,
}

/// `None` if the node does not have the taint.
pub fn of<'a>(
    fleet: &'a Fleet,
    progress: &FleetProgress,
    name: &str,
    node: &Node,
) -> Option<StartupTaint<'a>> {
    let key = fleet.tainting.startup_key.as_deref()?;
    if !new_nodes::has_startup_taint(fleet, node) {
        return None;
    }
    let (code, reason) = match readiness::unfit(fleet, progress, name, node) {
        Some(Unfit::Hardware) => hardware(fleet, name, node),
        Some(Unfit::Quarantined) => (
            WaitCode::Quarantined,
            format!("the node is quarantined; once it is fit, run `agent fleet release {name}`"),
        ),
        Some(Unfit::Work(rollout)) => {
            (WaitCode::StartupTaint, format!("the node must first finish its job for {rollout}"))
        }
        None => match new_nodes::self_test_state(fleet, name, node) {
            SelfTestState::Awaited | SelfTestState::Unasked(_) => {
                (WaitCode::SelfTest, "the node must first pass its self-test".to_owned())
            }
            SelfTestState::Satisfied => (
                WaitCode::StartupTaint,
                "the node is fit for work, and waits for the controller to lift the taint"
                    .to_owned(),
            ),
        },
    };
    Some(StartupTaint { key, reason, code })
}

fn hardware(fleet: &Fleet, name: &str, node: &Node) -> (WaitCode, String) {
    let of_reason = |reason: Reason| (reason.code(), reason.to_string());
    let Some((_, status)) = fleet.report(name, &node.uid) else {
        return of_reason(Reason::NoAgent);
    };
    if silence::since(fleet, name, node).is_some() {
        return of_reason(Reason::AgentSilent);
    }
    if let Some(job) = status.job_under_way() {
        return (
            WaitCode::StartupTaint,
            format!("the node must first finish its job for {}", job.rollout),
        );
    }
    let verdict = node.hardware.unwrap_or(Verdict::Unknown);
    let worst = status.health.as_ref().and_then(|health| health.findings.first());
    let cause = worst.map(|finding| format!(" ({finding})")).unwrap_or_default();
    let reason = format!("the node is {verdict}{cause}; run `agent status` there for what to do");
    (WaitCode::StartupTaint, reason)
}
