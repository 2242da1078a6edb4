//! The journal's record of a coordinator's grant.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub number: u64,
    pub state: GrantState,
    /// The controller may power-cycle the node under this grant.
    #[serde(default, rename = "powerCycles", skip_serializing_if = "std::ops::Not::not")]
    pub power_cycles: bool,
}

impl Grant {
    /// The number of every FleetLock grant, since that protocol has none.
    pub const UNNUMBERED: u64 = 0;

    pub fn new(number: u64, state: GrantState) -> Self {
        Self { number, state, power_cycles: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantState {
    /// Written before the claim is sent, so a claim that the journal lacks means a lost journal.
    Wanted,
    Claimed,
    /// The job has ended, or the coordinator has taken the slot back.
    Closed,
}
