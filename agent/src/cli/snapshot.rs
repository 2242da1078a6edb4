//! `agent snapshot`: saves what the probes read, so that `agent check --from` can judge it elsewhere.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::output::Output;
use super::{probe, terminal};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
    /// Leave out serial numbers and UUIDs
    #[arg(long)]
    anonymous: bool,
    // `-o` is accepted as on every other command, though a snapshot is always JSON.
    #[command(flatten)]
    _output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let mut snapshot = probe::latest(config)?;
    if arguments.anonymous {
        snapshot.anonymise();
    }
    let json = terminal::json(&snapshot, true)?;
    match &arguments.file {
        Some(path) => std::fs::write(path, json)
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => terminal::print(&json)?,
    }
    Ok(ExitCode::SUCCESS)
}
