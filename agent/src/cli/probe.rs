//! Gets the hardware's readings for a command: in its own process, or from the daemon.

use std::io;
use std::path::Path;

use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::job::journal::Job;
use nodekeeper_node::probes::prober::Prober;
use nodekeeper_node::step::Step;
use nodekeeper_node::store;

use super::client;
use super::runtime::block_on;
use crate::config::Config;
use crate::daemon::protocol::{Request, Response};

/// The daemon's snapshot, which has trends over time. Only root and its own user get one.
pub fn of_daemon(config: &Config) -> Option<Snapshot> {
    match client::ask(&client::find(&config.paths)?, &Request::Snapshot) {
        Ok(Response::Snapshot(snapshot)) => Some(*snapshot?),
        _ => None,
    }
}

/// The daemon's snapshot, or else a new one.
pub fn latest(config: &Config) -> io::Result<Snapshot> {
    of_daemon(config).map_or_else(|| once(config), Ok)
}

/// Runs every probe once. NVML is skipped while a step needs the GPU driver to be idle.
pub fn once(config: &Config) -> io::Result<Snapshot> {
    let driver_is_reserved = config.all_paths().any(|paths| step_needs_driver(&paths.state_dir));
    let prober = Prober::new(&config.health, &config.host, &config.paths.state_dir);
    block_on(prober.snapshot(!driver_is_reserved))
}

fn step_needs_driver(state_dir: &Path) -> bool {
    let Ok(Some(journal)) = store::read_journal(state_dir) else { return false };
    let Some(step) = journal.job.filter(Job::needs_idle_driver).and_then(|job| job.running) else {
        return false;
    };
    // A user who may not read the step's folder has to trust the journal that it is running.
    Step::new(state_dir, step).is_running().unwrap_or(true)
}
