//! The settings of an agent's link to its cluster.

use nodekeeper_core::model::link::Kubernetes;

/// The `kubernetes` section of the config, and what the link needs from the rest of the config.
pub struct LinkOptions {
    pub settings: Kubernetes,
    pub node_name: String,
    pub is_maintenance_enabled: bool,
    /// The agent drains the node in Slurm before it claims a grant.
    pub drains_itself: bool,
    /// `selfTest.newNodes`.
    pub tests_new_nodes: bool,
}
