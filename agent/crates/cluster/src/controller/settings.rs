//! The controller's settings, which come from the flags of `agent controller`.

use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::model::ledger::AlertAfter;
use nodekeeper_core::model::selection::Share;
use nodekeeper_core::planner::fleet::Tainting;

use crate::power::PowerConfig;

pub struct Settings {
    /// The namespace of the Lease, if not the client's default.
    pub namespace: Option<String>,
    /// How long a dead leader keeps the Lease.
    pub lease: Duration,
    /// How long a drained node has to claim its slot.
    pub claim_within: Duration,
    pub tainting: Tainting,
    /// No repair is granted while more nodes than this request one.
    pub repair_limit: Option<Share>,
    /// The most hosts that may drain themselves in Slurm for a fault.
    pub slurm_drain_limit: Option<Share>,
    pub alert_after: AlertAfter,
    /// `None` power-cycles no node.
    pub power: Option<Arc<PowerConfig>>,
    /// Runs no Rollout: only marks nodes whose agent is silent, and deletes the NodeStates of nodes
    /// that are gone.
    pub watch_only: bool,
    /// The node that this controller runs on.
    pub own_node: String,
}
