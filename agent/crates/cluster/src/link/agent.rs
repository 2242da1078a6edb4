//! What the link needs from the rest of the agent, which lives in a crate that this one cannot see.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::view::View;
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::node_call::NodeAction;
use nodekeeper_core::model::selection::Labels;
use nodekeeper_core::model::time::BootId;

use crate::commands::calls::Printed;

pub trait LocalAgent: Send + Sync + 'static {
    fn state(&self) -> AgentState;

    /// Lends out the fault record, which is whole from the daemon's start.
    fn read_faults<T>(&self, read: impl FnOnce(&FaultRecord) -> T) -> T;

    /// Completes when [`Self::state`] may have changed. Cancelling it must lose nothing.
    fn changed(&mut self) -> impl Future<Output = ()> + Send;

    /// Tells the engine that the cluster has news for it.
    fn wake(&self);

    /// Runs one of the agent's own commands. Nothing happens until the future is polled.
    fn run_command(
        &self,
        action: &NodeAction,
        author: &Author,
    ) -> BoxFuture<'static, anyhow::Result<Printed>>;

    /// Stores the Node's labels and annotations for steps to read.
    fn store_metadata(
        &self,
        labels: Labels,
        annotations: Labels,
    ) -> impl Future<Output = ()> + Send;
}

/// Everything that the node reports to the cluster is made from this.
pub struct AgentState {
    /// `None` while the journal is unusable.
    pub local: Option<Arc<LocalState>>,
    pub view: View,
    /// `None` before the first probe.
    pub health: Option<Health>,
    pub boot: Option<BootId>,
}
