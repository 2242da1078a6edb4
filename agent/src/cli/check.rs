//! `agent check`: judges this machine's hardware once, or a saved snapshot.

use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_node::host::document;

use super::exit;
use super::output::Output;
use super::probe;
use super::render;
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
        None => (config.node_name.clone(), probe::once(config)?),
    };
    let health = snapshot.health();
    arguments.output.print(&health, |health| render::health(&name, health))?;
    Ok(exit::for_verdict(health.verdict))
}
