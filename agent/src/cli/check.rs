//! `agent check`

use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::job::journal::Job;
use nodekeeper_node::host::document;
use nodekeeper_node::probes::prober::Prober;
use nodekeeper_node::step::Step;
use nodekeeper_node::store;

use super::exit;
use super::output::Output;
use super::render;
use super::runtime::block_on;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// Judge a file from `agent snapshot`, not this machine
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let (name, snapshot) = match &arguments.from {
        Some(path) => (path.display().to_string(), Snapshot::parse(&document::read(path)?)?),
        None => (config.node_name.clone(), probe(config)?),
    };
    let health = snapshot.health();
    arguments.output.print(&health, |health| render::health(&name, health))?;
    Ok(exit::for_verdict(health.verdict))
}

/// One pass, which keeps off the GPU driver if a step needs it to be free.
pub fn probe(config: &Config) -> std::io::Result<Snapshot> {
    let mut every_paths = [&config.paths].into_iter().chain(&config.system_paths);
    let driver_is_reserved = every_paths.any(|paths| {
        let job = store::read_journal(&paths.state_dir).ok().flatten().and_then(|it| it.job);
        let step = job.filter(Job::needs_idle_driver).and_then(|job| job.running);
        // A user who may not look at the step has to take the journal's word.
        step.is_some_and(|id| Step::new(&paths.state_dir, id).is_running().unwrap_or(true))
    });
    let prober = Prober::new(&config.health, &config.host, &config.paths.state_dir);
    block_on(prober.snapshot(!driver_is_reserved))
}
