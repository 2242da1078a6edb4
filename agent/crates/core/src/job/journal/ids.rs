//! The numbers by which the journal refers to what is stored beside it.

use serde::{Deserialize, Serialize};

/// Numbers each Rollout document that this node has accepted.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Revision(pub u64);

/// Numbers each process that this node has started for maintenance.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct StepId(pub u64);
