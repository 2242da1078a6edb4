//! `agent snapshot`: saves what the probes read, so that `agent check --from` can judge it elsewhere.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::output::Output;
use super::{client, probe, terminal};
use crate::config::Config;
use crate::daemon::protocol::{Request, Response};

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
    // Prefer the daemon's snapshot, which has trends over time. Only root and its own user get one.
    let response =
        client::find(&config.paths).map(|socket| client::ask(&socket, &Request::Snapshot));
    let mut snapshot = match response {
        Some(Ok(Response::Snapshot(Some(snapshot)))) => *snapshot,
        _ => probe::once(config)?,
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
