//! The report that `agent status -o json` prints. Its keys are a contract.

use std::path::Path;

use nodekeeper_cluster::link::channel::Contact;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::job::view::View;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::check::Check;
use nodekeeper_core::model::finding::Verdict;
use nodekeeper_core::text;
use nodekeeper_node::store;
use serde::{Deserialize, Serialize};

use crate::config::Config;

const SCHEMA_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub schema_version: u32,
    pub node: String,
    pub daemon: Daemon,
    pub health: Health,
    pub maintenance: View,
    /// Only from a daemon that belongs to a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Contact>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Daemon {
    Running,
    Stopped,
}

impl Status {
    pub fn new(node: &str, daemon: Daemon, health: Health, maintenance: View) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            node: node.to_owned(),
            daemon,
            health,
            maintenance,
            cluster: None,
        }
    }

    /// What the state folder alone can tell. `why` says what became of the daemon.
    pub fn without_daemon(config: &Config, state_dir: &Path, why: &str) -> Self {
        let maintenance = match store::read_journal(state_dir) {
            Ok(journal) => {
                View::at_rest(&journal.unwrap_or_default(), config.host.boot_id().ok().as_ref())
            }
            Err(cause) => View::of_unusable_journal()
                .waiting(&WaitReason::JournalUnusable { cause: cause.to_string() }, None),
        };
        let message = format!("{why}; this is read from the state folder {}", state_dir.display());
        Self::new(
            &config.node_name,
            Daemon::Stopped,
            Health::unknown(Check::AgentStopped, &message),
            maintenance,
        )
    }

    /// One line, for `systemctl status`.
    pub fn summary(&self) -> String {
        let View { job, waiting_for, .. } = &self.maintenance;
        let job = job.iter().map(|job| {
            format!("{} {}", job.rollout, if job.failed { "failed" } else { "in progress" })
        });
        let waiting = waiting_for.iter().map(|reason| format!("waiting for {reason}"));
        text::join([headline(&self.health)].into_iter().chain(job).chain(waiting), "; ")
    }
}

/// The verdict, with the finding behind it.
pub fn headline(health: &Health) -> String {
    let verdict = match health.verdict {
        Verdict::Ready => "ready",
        Verdict::NotReady => "not ready",
        Verdict::Unknown => "unknown",
    };
    health.worst().map_or_else(|| verdict.to_owned(), |finding| format!("{verdict}: {finding}"))
}
