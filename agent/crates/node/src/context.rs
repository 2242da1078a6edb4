//! What the engine, its coordinators and its steps all need to know about this node.

use std::path::PathBuf;
use std::sync::Arc;

use nodekeeper_core::job::secrets::SecretStore;
use nodekeeper_core::job::settings::MaintenanceSettings;

use crate::host::Host;
use crate::selftest::SelfTest;

/// The parts of the config that stay the same for as long as the daemon runs.
pub struct Context {
    pub node_name: String,
    pub state_dir: PathBuf,
    pub host: Host,
    pub settings: MaintenanceSettings,
    pub self_test: SelfTest,
    /// `None` outside a cluster.
    pub secret_store: Option<Arc<dyn SecretStore>>,
}
