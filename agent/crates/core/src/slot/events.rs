//! The Kubernetes Events that a change of the node's status deserves.

use crate::model::finding::Verdict;
use crate::model::node_state::{JobState, Status};
use crate::model::quarantine::Decision;
use crate::model::wait::WaitCode;

#[derive(Debug, PartialEq, Eq)]
pub struct NodeEvent {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

pub fn between(node: &str, before: &Status, after: &Status) -> Vec<NodeEvent> {
    let normal = |reason, message| NodeEvent { is_warning: false, reason, message };
    let warning = |reason, message| NodeEvent { is_warning: true, reason, message };
    let mut events = Vec::new();
    if after.claim > before.claim && after.under_way {
        let message = format!("Rollout {} began under grant {}", rollout(after), after.claim);
        events.push(normal("MaintenanceStarted", message));
    }
    if let (None, Some(job)) = (before.job_in(JobState::Failed), after.job_in(JobState::Failed)) {
        let cause = job.cause.as_deref().unwrap_or_default();
        let message = match job.step {
            Some(_) => {
                format!(
                    "Rollout {}: {cause}; `agent fleet logs {node}` has its output",
                    job.rollout
                )
            }
            None => format!("Rollout {} failed at {}: {cause}", job.rollout, job.stage),
        };
        events.push(warning("MaintenanceFailed", message));
    }
    if after.waiting_code == Some(WaitCode::Secret) && before.waiting_code != after.waiting_code {
        let wait = after.waiting_for.as_deref().unwrap_or_default();
        let message = format!("Rollout {} is waiting for {wait}", rollout(after));
        events.push(warning("SecretUnreadable", message));
    }
    if before.under_way && !after.under_way {
        let message = format!("Rollout {} is done and verified", rollout(before));
        events.push(normal("MaintenanceComplete", message));
    }
    if let (None, Some(cause)) = (&before.needs_person, &after.needs_person) {
        events.push(warning("NeedsPerson", cause.clone()));
    }
    match (before.quarantine.in_force(false), after.quarantine.in_force(false)) {
        (old, Some(new)) if old.as_ref() != Some(&new) => {
            events.push(warning("Quarantined", format!("by {}: {}", new.by, new.reason)));
        }
        (Some(old), None) => {
            let release = after.quarantine.latest(old.source).map(Decision::author);
            events.extend(release.map(|author| normal("Released", author.to_string())));
        }
        _ => {}
    }
    let is_ready = after.health.as_ref().is_some_and(|health| health.verdict == Verdict::Ready);
    match (fatal_finding(before), fatal_finding(after)) {
        (None, Some(finding)) => events.push(warning("HardwareFault", finding)),
        (Some(_), None) if is_ready => {
            events.push(normal("HardwareReady", "every check passes again".into()));
        }
        _ => {}
    }
    events
}

fn rollout(status: &Status) -> &str {
    status.job.as_ref().map_or("", |job| &job.rollout)
}

fn fatal_finding(status: &Status) -> Option<String> {
    let health = status.health.as_ref().filter(|health| health.verdict == Verdict::NotReady)?;
    health.findings.first().map(ToString::to_string)
}
