//! Puts together the coordinators that the config asks for, in the order in which they are asked.
//!
//! | Coordinator | Brings |
//! |---|---|
//! | [`Holds`] | an operator's instruction to start nothing |
//! | [`ForegroundLock`] | the wait for a running `agent selftest` |
//! | [`RequestCoordinator`] | repairs, requested reboots and self-tests |
//! | [`QuarantineCoordinator`] | the node's own quarantine, and the wait for a release |
//! | [`Standalone`], [`FleetLockCoordinator`] or the cluster's | the slot; the last also Rollouts and a drain |
//! | [`SlurmCoordinator`] | a drain, around whichever of those three is in use |
//! | [`EvidenceKeeper`] | evidence of the node's faults, saved before a reset or a reboot |

use std::sync::Arc;

#[cfg(feature = "remote")]
use nodekeeper_cluster::link::{UnstartedLink, settings::LinkOptions};
use nodekeeper_core::slot::coordinator::{Coordinator, SlotSource};
use nodekeeper_core::slot::hold::Holds;
use nodekeeper_core::slot::standalone::Standalone;
use nodekeeper_node::context::Context;
#[cfg(feature = "remote")]
use nodekeeper_node::coordinator::fleet_lock::FleetLockCoordinator;
use nodekeeper_node::coordinator::quarantine::QuarantineCoordinator;
use nodekeeper_node::coordinator::requests::{RequestCoordinator, RequestSettings};
use nodekeeper_node::coordinator::slurm::SlurmCoordinator;
use nodekeeper_node::evidence::keeper::EvidenceKeeper;
use nodekeeper_node::evidence::saver::Saver;
use nodekeeper_node::probes::monitor::Monitor;
use nodekeeper_node::selftest::lock::ForegroundLock;
use tokio::sync::Notify;

use crate::config::Config;

pub struct Assembly {
    pub coordinator: Box<dyn Coordinator>,
    #[cfg(feature = "remote")]
    pub cluster: Option<UnstartedLink>,
    /// Notified when a coordinator has heard something, so that the engine should look again.
    pub news: Arc<Notify>,
}

/// Must be called inside the runtime. Only a daemon requests jobs of its own.
pub fn assemble(
    config: &Config,
    context: &Context,
    monitor: &Monitor,
    is_daemon: bool,
) -> Assembly {
    let news = Arc::new(Notify::new());
    #[cfg(feature = "remote")]
    let (slots, cluster) = slot_source(config, context, &news);
    #[cfg(not(feature = "remote"))]
    let slots: Box<dyn SlotSource> = Box::new(Standalone);
    let (slots, workload): (Box<dyn Coordinator>, _) = match config.slurm_scheduler() {
        Some(scheduler) => {
            let slurm = SlurmCoordinator::spawn(scheduler, slots, context, monitor, &news);
            let workload = slurm.workload();
            (Box::new(slurm), Some(workload))
        }
        None => (slots, None),
    };
    let holds = Holds { boot: context.host.boot_id().ok() };
    let mut all: Vec<Box<dyn Coordinator>> =
        vec![Box::new(holds), Box::new(ForegroundLock::new(&context.state_dir))];
    if is_daemon {
        let settings = RequestSettings {
            repair: &config.repair,
            reboot_required: config.reboot_required.as_ref(),
            probe_interval: config.health.interval,
            is_in_cluster: config.kubernetes.is_some(),
        };
        all.push(Box::new(RequestCoordinator::spawn(context, settings, monitor, workload, &news)));
    }
    all.push(Box::new(QuarantineCoordinator {
        host: context.host.clone(),
        monitor: monitor.clone(),
    }));
    all.push(slots);
    let saver = Saver::new(&context.state_dir, &context.host, &config.health);
    all.push(Box::new(EvidenceKeeper::spawn(saver, monitor)));
    Assembly {
        coordinator: Box::new(all),
        #[cfg(feature = "remote")]
        cluster,
        news,
    }
}

/// The coordinator that gives the slot, and the link to the cluster if that is the one.
#[cfg(feature = "remote")]
fn slot_source(
    config: &Config,
    context: &Context,
    news: &Arc<Notify>,
) -> (Box<dyn SlotSource>, Option<UnstartedLink>) {
    let cluster = config.kubernetes.clone().map(|settings| {
        UnstartedLink::new(LinkOptions {
            settings,
            node_name: config.kubernetes_node_name(),
            is_maintenance_enabled: config.maintenance.enabled,
            drains_itself: config.slurm.is_some(),
            tests_new_nodes: config.self_test.new_nodes,
        })
    });
    let slots: Box<dyn SlotSource> = match (&cluster, &config.fleet_lock) {
        (Some(link), _) => Box::new(link.coordinator()),
        (None, Some(settings)) => Box::new(FleetLockCoordinator::spawn(settings, context, news)),
        (None, None) => Box::new(Standalone),
    };
    (slots, cluster)
}
