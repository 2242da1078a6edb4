//! The record of a power cycle. The ledger and the node's NodeState each keep a copy, and an agent
//! can write to neither.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::Moment;

/// The ledger's part.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PowerCycles {
    /// Each stays until it has ended, an hour has passed, and its slot has left the ledger.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recent: Vec<PowerCycle>,
    /// By node: why a silent slot holder is not power-cycled. Only the controller has the config.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub blocked: BTreeMap<String, Blocked>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PowerCycle {
    pub node: String,
    /// The number of the slot.
    pub grant: u64,
    /// The one term of one leader that may turn the node off.
    pub by: String,
    #[schemars(with = "String")]
    pub method: Method,
    pub at: Moment,
    /// Until then the power may still go off.
    pub until: Moment,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Redfish,
    Command,
}

/// How far a power cycle has come. Of two copies, the greater is the later.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Outcome {
    #[schemars(with = "String")]
    pub state: CycleState,
    pub since: Moment,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
}

/// A power cycle moves only down this list.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CycleState {
    Started,
    /// The BMC has failed since it was told to turn the node off. The leader keeps trying to turn it on.
    MayBeOff,
    /// Nobody saw the power go off and on, and there is nothing more to try.
    Unconfirmed,
    /// The power was not touched, since the node no longer qualified or too much time had passed.
    Cancelled,
    /// The power was not touched, since the BMC could not be read.
    Unreachable,
    /// The BMC refused to turn the node off, or the command failed.
    Failed,
    Done,
}

/// Why a silent slot holder is not power-cycled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocked {
    NotConfigured,
    SharedBmc,
    NoRebootAsked,
    OtherBoot,
    MayHaveResumed,
    HoldPackage,
    AgentTooOld,
    LeftToOperator,
    OtherTool,
    TooSoon,
    EarlierCycle,
    Limit,
    /// A newer controller has given a cause that this version does not know.
    #[serde(other)]
    Other,
}

impl CycleState {
    pub const ALL: [Self; 7] = [
        Self::Started,
        Self::MayBeOff,
        Self::Unconfirmed,
        Self::Cancelled,
        Self::Unreachable,
        Self::Failed,
        Self::Done,
    ];
}

impl PowerCycles {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl PowerCycle {
    pub fn is_for(&self, node: &str, grant: u64) -> bool {
        self.node == node && self.grant == grant
    }

    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.is_for(&other.node, other.grant) && self.by == other.by
    }

    pub fn state(&self) -> CycleState {
        self.outcome.state
    }

    pub fn has_ended(&self) -> bool {
        self.state() > CycleState::MayBeOff
    }

    /// Takes what another copy knows, if that is later.
    pub fn merge(&mut self, copy: &Self) {
        if copy.outcome > self.outcome {
            self.outcome = copy.outcome.clone();
        }
    }
}

impl Outcome {
    pub fn new(state: CycleState, since: Moment, cause: impl Into<String>) -> Self {
        Self { state, since, cause: cause.into() }
    }
}
