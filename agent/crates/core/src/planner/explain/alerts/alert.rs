//! One thing that needs an operator, and the kinds of such things.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::model::time::Moment;

/// The name of each kind is the reason of its Events and the label of its metrics. With
/// `Nodekeeper` before it, it is the alert rule and the runbook's heading. So none is ever renamed.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum AlertKind {
    RolloutHalted,
    RepairsStopped,
    SelfTestsStopped,
    TaintLimit,
    QuarantineLimit,
    SlurmDrainLimit,
    PowerCycleLimit,
    SlotOverdue,
    StepOverdue,
    DrainStuck,
}

impl AlertKind {
    /// The most urgent first.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn runbook(self) -> String {
        format!("docs/runbook.md#nodekeeper{}", self.to_string().to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Alert {
    pub kind: AlertKind,
    /// The Rollout or the node's own job that the alert is about. A cap has none.
    pub rollout: Option<String>,
    /// Sorted by name, and never empty.
    pub nodes: Vec<String>,
    /// When the drain, the slot or the like began, if any object records that.
    pub since: Option<Moment>,
    /// Names the first few nodes, and the command that helps. It may quote a node.
    pub message: String,
}

/// The message, and where to read more.
impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; see {}", self.message, self.kind.runbook())
    }
}

impl Serialize for Alert {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { kind, rollout, nodes, since, message } = self;
        let runbook = kind.runbook();
        serde_json::json!({
            "kind": kind, "rollout": rollout, "nodes": nodes, "since": since,
            "message": message, "runbook": runbook,
        })
        .serialize(serializer)
    }
}
