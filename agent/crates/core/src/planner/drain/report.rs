//! What a drain has to say about its node.

use std::fmt;

use serde::Serialize;

use super::arrivals::PodsFound;
use crate::model::time::Moment;

/// How far a drain has come.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Drained {
    Yes,
    /// This pod is on its way out.
    Soon(String),
    /// Why a pod cannot be removed.
    Blocked(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DrainReport {
    pub drained: Drained,
    /// When the drain goes on without the overdue pod that `drained` names.
    pub until: Option<Moment>,
    pub left: Vec<LeftPod>,
    /// What the Node has yet to record before these pods may be evicted.
    pub to_record: Option<PodsFound>,
}

impl From<Drained> for DrainReport {
    fn from(drained: Drained) -> Self {
        Self { drained, until: None, left: Vec::new(), to_record: None }
    }
}

/// A pod that stays on the node although nobody asked for that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LeftPod {
    /// As `namespace/name`.
    pub pod: String,
    pub cause: LeftBecause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftBecause {
    ToleratesCordon,
    NamesNode,
    Overdue,
}

/// Completes a sentence whose subject is the pod.
impl fmt::Display for LeftBecause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ToleratesCordon => "landed after the cordon, which it tolerates",
            Self::NamesNode => "landed after the cordon, by naming the node in spec.nodeName",
            Self::Overdue => "is overdue by more than drain.skipWaitForDelete",
        })
    }
}

/// Completes a sentence whose subject is the drain.
impl fmt::Display for LeftPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "leaves pod {}: it {}", self.pod, self.cause)
    }
}
