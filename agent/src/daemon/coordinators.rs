//! Where a node's work and slots come from, and who drains it.
//!
//! | Coordinator | Brings |
//! |---|---|
//! | [`holds`] | a person's order to start nothing |
//! | [`petitions`] | repairs and requested reboots |
//! | [`standalone`], [`fleet_lock`] or [`kubernetes`] | the slot; the last also Rollouts and a drain |
//! | [`slurm`] | a drain, around whichever of those three is in use |

use std::sync::Arc;

use nodekeeper_cluster::link;
use nodekeeper_core::slot::coordinator::{Coordinator, Slots};
use nodekeeper_core::slot::standalone;
use nodekeeper_node::coordinator::requests::{self, Settings};
use nodekeeper_node::coordinator::{fleet_lock, holds, slurm};
use nodekeeper_node::probes::monitor::Monitor;
use nodekeeper_node::step::orders::Context;
use tokio::sync::Notify;

use crate::config::Config;

pub struct Assembly {
    pub coordinator: Box<dyn Coordinator>,
    pub cluster: Option<link::Joining>,
    /// One of them has heard something, and the engine should look again.
    pub news: Arc<Notify>,
}

/// Must be called inside the runtime. Only a daemon asks for work of its own.
pub fn assemble(
    config: &Config,
    context: &Context,
    monitor: &Monitor,
    is_daemon: bool,
) -> Assembly {
    let news = Arc::new(Notify::new());
    let (slots, cluster): (Box<dyn Slots>, _) = match (&config.kubernetes, &config.fleet_lock) {
        (Some(settings), _) => {
            let (gate, link) = link::join(link::Options {
                settings: settings.clone(),
                node_name: config.node_name.clone(),
                is_maintenance_enabled: config.maintenance.enabled,
                drains_itself: config.slurm.is_some(),
            });
            (Box::new(gate), Some(link))
        }
        (None, Some(settings)) => {
            (Box::new(fleet_lock::Lock::spawn(settings, context, &news)), None)
        }
        (None, None) => (Box::new(standalone::Standalone), None),
    };
    let (slots, workload): (Box<dyn Coordinator>, _) = match config.slurm_scheduler() {
        Some(scheduler) => {
            let drainer = slurm::Drainer::spawn(scheduler, slots, context, monitor, &news);
            let workload = drainer.workload();
            (Box::new(drainer), Some(workload))
        }
        None => (slots, None),
    };
    let mut all: Vec<Box<dyn Coordinator>> = vec![Box::new(holds::Holds)];
    if is_daemon {
        let settings = Settings {
            repair: &config.repair,
            reboot_required: config.reboot_required.as_ref(),
            probe_interval: config.health.interval,
            is_in_cluster: config.kubernetes.is_some(),
        };
        all.push(Box::new(requests::Petitioner::spawn(
            context, settings, monitor, workload, &news,
        )));
    }
    all.push(slots);
    Assembly { coordinator: Box::new(all), cluster, news }
}
