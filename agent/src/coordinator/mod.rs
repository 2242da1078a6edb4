//! Where a node's work and slots come from, and who drains it.
//!
//! | Coordinator | Brings |
//! |---|---|
//! | [`holds`] | a person's order to start nothing |
//! | [`petitions`] | repairs and requested reboots |
//! | [`standalone`], [`fleet_lock`] or [`kubernetes`] | the slot; the last also Rollouts and a drain |
//! | [`slurm`] | a drain, around whichever of those three is in use |

mod errand;
mod fleet_lock;
mod holds;
pub mod kubernetes;
mod petitions;
pub mod slurm;
mod standalone;

use std::sync::Arc;

use tokio::sync::Notify;

use crate::config::Config;
use crate::health::Monitor;
use crate::maintenance::Coordinator;
use crate::maintenance::journal::Books;

/// A coordinator that hands out the slot.
trait Slots: Coordinator {
    /// Whether the job could begin, were the node empty. A node is not drained before that, or
    /// more nodes would be out of service than there are slots.
    fn offers_slot(&self, books: &Books) -> bool;
}

pub struct Assembly {
    pub coordinator: Box<dyn Coordinator>,
    pub cluster: Option<kubernetes::Joining>,
    /// One of them has heard something, and the engine should look again.
    pub news: Arc<Notify>,
}

/// Must be called inside the runtime. Only a daemon asks for work of its own.
pub fn assemble(config: &Config, monitor: &Monitor, is_daemon: bool) -> Assembly {
    let news = Arc::new(Notify::new());
    let (slots, cluster): (Box<dyn Slots>, _) = match (&config.kubernetes, &config.fleet_lock) {
        (Some(settings), _) => {
            let (gate, link) = kubernetes::join(settings, config);
            (Box::new(gate), Some(link))
        }
        (None, Some(settings)) => {
            (Box::new(fleet_lock::Lock::spawn(settings, config, &news)), None)
        }
        (None, None) => (Box::new(standalone::Standalone), None),
    };
    let (slots, workload): (Box<dyn Coordinator>, _) = match slurm::Scheduler::of(config) {
        Some(scheduler) => {
            let drainer = slurm::Drainer::spawn(scheduler, slots, config, monitor, &news);
            let workload = drainer.workload();
            (Box::new(drainer), Some(workload))
        }
        None => (slots, None),
    };
    let mut all: Vec<Box<dyn Coordinator>> = vec![Box::new(holds::Holds)];
    if is_daemon {
        all.push(Box::new(petitions::Petitioner::spawn(config, monitor, workload, &news)));
    }
    all.push(slots);
    Assembly { coordinator: Box::new(all), cluster, news }
}
