//! `agent reset-gpu`: resets GPUs now, in the same way as a repair.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Context;
use nodekeeper_core::health::gpu::facts::reset_together;
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::text::join;
use nodekeeper_node::evidence::saver::Saver;
use nodekeeper_node::gpu_reset;

use super::runtime::block_on;
use super::{probe, terminal};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// The PCI address of a GPU that nothing has open
    #[arg(required = true, value_name = "GPU")]
    gpus: Vec<PciAddress>,
}

/// Returns only if the reset could not start, since this process becomes it.
pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let snapshot = match probe::of_daemon(config) {
        Some(snapshot) if !snapshot.health().gpus.is_empty() => snapshot,
        _ => probe::once(config)?,
    };
    let health = snapshot.health();
    let gpus: BTreeSet<_> =
        arguments.gpus.iter().copied().chain(reset_together(&health.gpus)).collect();
    let (state_dir, timeout) = (&config.paths.state_dir, config.health.timeout.get());
    let mut command = block_on(gpu_reset::manual_command(&config.host, state_dir, timeout))??;
    let saver = Saver::new(state_dir, &config.host, &config.health);
    if let Err(error) = block_on(saver.before_manual_reset(snapshot))? {
        terminal::note(&format!("warning: {}", terminal::plain(format!("{error:#}"))));
    }
    Err(command.arg(join(gpus, ",")).exec()).context("cannot start the reset")
}
