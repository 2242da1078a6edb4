//! The condition that carries a node's verdict on its Kubernetes Node.

use super::finding::Verdict;

pub const TYPE: &str = "nodekeeper.dev/HardwareReady";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HardwareReady {
    pub verdict: Verdict,
    pub reason: String,
    pub message: String,
}

impl HardwareReady {
    /// What the controller writes when the agent no longer keeps the condition up to date.
    pub fn agent_silent() -> Self {
        Self {
            verdict: Verdict::Unknown,
            reason: "AgentSilent".into(),
            message: "the agent has missed three heartbeats".into(),
        }
    }
}

/// The verdict that a condition's `status` stands for. Any unexpected text is `Unknown`.
pub fn verdict(text: &str) -> Verdict {
    Verdict::ALL.into_iter().find(|verdict| status(*verdict) == text).unwrap_or(Verdict::Unknown)
}

/// The condition's `status` for a verdict.
pub fn status(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Ready => "True",
        Verdict::NotReady => "False",
        Verdict::Unknown => "Unknown",
    }
}
