//! An agent's link to its cluster.
//!
//! One task does all the talking to the API server. The engine consults it through the
//! [`ClusterCoordinator`], and the rules are in `nodekeeper_core::slot`.

pub mod agent;
mod answers;
mod api;
mod channel;
mod coordinator;
pub mod settings;
mod task;

use std::time::Duration;

use nodekeeper_core::model::link::Contact;
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::agent::LocalAgent;
use self::channel::{EngineEnd, LinkRequest, TaskEnd};
use self::coordinator::ClusterCoordinator;
use self::settings::LinkOptions;

/// A host that is shutting down will not wait long, and the slot is kept without the last report.
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// The link before it is started. The engine needs its coordinator, and its task needs the engine.
pub struct UnstartedLink {
    options: LinkOptions,
    engine_end: EngineEnd,
    task_end: TaskEnd,
}

impl UnstartedLink {
    pub fn new(options: LinkOptions) -> Self {
        let (engine_end, task_end) = channel::open();
        Self { options, engine_end, task_end }
    }

    pub fn coordinator(&self) -> ClusterCoordinator {
        ClusterCoordinator { link: self.engine_end.clone(), started: std::time::Instant::now() }
    }

    pub fn start(self, agent: impl LocalAgent) -> Link {
        tokio::spawn(task::run(self.options, self.task_end, agent));
        Link(self.engine_end)
    }
}

#[derive(Clone)]
pub struct Link(EngineEnd);

impl Link {
    pub fn contact(&self) -> Contact {
        self.0.heard.borrow().contact.clone()
    }

    /// One short attempt to report the state that the agent is stopping in.
    pub async fn report_before_exit(&self) {
        let (done, waiting) = oneshot::channel();
        drop(self.0.requests.send(LinkRequest::ReportNow(done)));
        drop(timeout(LAST_REPORT_TIMEOUT, waiting).await);
    }
}
