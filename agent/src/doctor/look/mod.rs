//! Gathers the facts that the doctor judges. It only reads.

pub mod cluster;
pub mod rebooters;
pub mod slurm;

use nodekeeper_core::health::summary::Health;
use nodekeeper_node::host::files;
use nodekeeper_node::host::root::Root;
use nodekeeper_node::store;

use super::node::Facts;
use crate::config::Config;
use crate::daemon::status::Status;

/// `probe` is called only if the daemon has no pass of its own to show.
pub fn node(
    config: &Config,
    daemon: Option<Result<Status, String>>,
    probe: impl FnOnce() -> std::io::Result<Health>,
) -> std::io::Result<Facts> {
    // What counts is what the daemon can read, with its own rights and mounts.
    let reported = daemon.iter().flatten().map(|it| &it.health).find(|it| it.host.is_some());
    // A user with no state folder of their own is asking about the machine's.
    let system = config.system_paths.as_ref().filter(|it| it.state_dir.exists());
    let paths = system.filter(|_| !config.paths.state_dir.exists()).unwrap_or(&config.paths);
    let reboot_program = config.maintenance.reboot_command.words().first();
    Ok(Facts {
        is_unprivileged: reported.is_none() && !nix::unistd::geteuid().is_root(),
        health: reported.cloned().map_or_else(probe, Ok)?,
        daemon,
        state_dir: paths.state_dir.clone(),
        state_is_volatile: files::is_volatile(&paths.state_dir),
        journal: store::read_local_state(&paths.state_dir).map(drop),
        reboot_program: reboot_program.map_or(Ok(None), |it| Root(&config.host.root).program(it)),
        rebooters: rebooters::traces(&config.host),
        slurm: slurm::slurm_facts(config),
    })
}
