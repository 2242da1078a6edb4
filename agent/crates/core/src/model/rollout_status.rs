//! The status of a Rollout in a cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::Moment;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub phase: Phase,
    pub counts: Counts,
    /// The current batch of each compartment that has a strategy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub run: Run,
}

// A doc comment here would become the description of the whole status.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    /// When the latest run began. A run lasts until one set of packages is complete and has soaked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Moment>,
    /// When the run's last node was done. Absent while the Rollout is not complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Moment>,
    /// The GPUs of each node that the run has drained, times the hours that it was out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_run: Option<EndedRun>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accounting: Option<Accounting>,
}

/// The run before the latest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndedRun {
    pub started_at: Moment,
    /// Absent if the edit came while a node that had joined later was catching up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Moment>,
    pub gpu_hours: f64,
}

/// What the next controller needs to go on counting.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Accounting {
    /// The cost of the run's slots that have ended.
    pub gpu_seconds: u64,
    /// The Rollout's sum in the ledger, when it was last added to that.
    pub ledger_seconds: u64,
    /// The digest of the packages with which the run was complete and had soaked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Batch {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub compartment: String,
    pub number: u32,
    /// How many nodes have been granted a slot in this batch so far.
    pub nodes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_ends: Option<Moment>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Complete,
    Paused,
    Halted,
    InProgress,
    Blocked,
    #[default]
    Waiting,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// `selected` is the sum of the other counts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub selected: u32,
    pub done: u32,
    pub in_progress: u32,
    pub waiting: u32,
    pub blocked: u32,
    pub failed: u32,
    pub lost: u32,
    pub ignored: u32,
}

impl Counts {
    /// The nodes that must be done for the Rollout to be complete.
    pub fn not_ignored(&self) -> u32 {
        self.selected.saturating_sub(self.ignored)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: Moment,
}

impl Status {
    /// A pause hides a halt, so it counts too if some node has failed or is lost.
    pub fn is_stopped_by_failures(&self) -> bool {
        matches!(self.phase, Phase::Halted | Phase::Paused)
            && self.counts.failed + self.counts.lost > 0
    }
}
