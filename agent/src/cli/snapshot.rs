//! `agent snapshot`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::output::Output;
use super::{check, client, terminal};
use crate::config::Config;
use crate::daemon::protocol::{Request, Response};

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
    // The daemon knows what has happened over time. It tells only root and its own user.
    let mut snapshot =
        match client::find(&config.paths).map(|it| client::ask(&it, &Request::Snapshot)) {
            Some(Ok(Response::Snapshot(Some(snapshot)))) => *snapshot,
            _ => check::probe(config)?,
        };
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
