//! The controller: watch, plan, write. It keeps no state that is not in the cluster.
//!
//! | File | Owns |
//! |---|---|
//! | `leader` | the Lease |
//! | `reconciler` | the leader's loop, and when it plans |
//! | `write`, `outbox` | one write to the API server; all the writes in flight |
//! | `drains` | the tasks that evict and count pods |
//! | `power_cycles` | the tasks that talk to BMCs |
//! | `statuses` | when the statuses of Rollouts and Budgets are written |
//! | `silence` | the mark on a silent agent's NodeState |
//! | `paging` | the log lines and Events of alerts |
//! | `stats` | the numbers behind `/metrics` |

mod drains;
mod leader;
mod outbox;
mod paging;
mod power_cycles;
mod reconciler;
mod settings;
mod silence;
pub mod stats;
mod statuses;
pub(crate) mod write;

use futures_util::future::join;

pub use self::leader::LEASE_NAME;
use self::reconciler::Reconciler;
pub use self::settings::Settings;
use self::stats::StatsSender;
use crate::client::{self, Config};
use crate::commands;

/// Leads whenever it holds the Lease, until `stop` completes.
///
/// The Lease only saves work. The budget holds with two leaders, because every write is a
/// compare-and-swap.
pub async fn run(
    config: Config,
    settings: &Settings,
    stats: &StatsSender,
    stop: impl Future,
) -> anyhow::Result<()> {
    let host = sysinfo::System::host_name().unwrap_or_default();
    // In a pod the host name is the pod's, unless it shares the node's network.
    let pod = std::env::var("POD_NAME").unwrap_or(host);
    let own_pod = format!("{}/{pod}", config.kube.default_namespace);
    let client = client::connect(config.clone()).await?;

    let lead = || {
        let reconciler = Reconciler::new(&client, own_pod.clone(), settings, stats.clone());
        join(reconciler.run(&client), commands::serve::serve(&client, settings.watch_only))
    };
    leader::run(config, &pod, settings, lead, stop).await
}
