//! `agent snapshot`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::{Output, check, terminal};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
    /// Leave out serial numbers and UUIDs
    #[arg(long)]
    anonymous: bool,
    // Taken like everywhere else, though a snapshot is always JSON.
    #[command(flatten)]
    _output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let mut snapshot = check::probe(config)?;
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
