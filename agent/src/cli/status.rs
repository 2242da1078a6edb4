//! `agent status`

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use nodekeeper_node::store;

use super::exit;
use super::output::Output;
use super::{client, render, terminal};
use crate::config::Config;
use crate::config::paths::Paths;
use crate::daemon::protocol::{Request, Response};
use crate::daemon::status::Status;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep showing it. Off a terminal, print it again at each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    if arguments.watch {
        return watch(config, arguments.output);
    }
    let status = fetch(config);
    arguments.output.print(&status, |status| render::status(status, Timestamp::now()))?;
    Ok(exit::for_verdict(status.health.verdict))
}

/// A user with no agent of their own is shown the machine's.
fn fetch(config: &Config) -> Status {
    let every_paths = || [&config.paths].into_iter().chain(&config.system_paths);
    let why =
        match every_paths().find_map(client::find).map(|it| client::ask(&it, &Request::Status)) {
            Some(Ok(Response::Status(status))) => return *status,
            Some(Ok(_)) => client::MISMATCH.to_owned(),
            Some(Err(error)) => format!("{error:#}"),
            None => "the daemon is not running".to_owned(),
        };
    // Backwards, so that the machine's own job is never hidden behind a user's.
    let journal = |paths: &&Paths| store::read_journal(&paths.state_dir);
    let paths = (every_paths()
        .rfind(|it| journal(it).map_or(true, |it| it.is_some_and(|it| it.job.is_some()))))
    .or_else(|| every_paths().find(|it| matches!(journal(it), Ok(Some(_)))))
    .unwrap_or(&config.paths);
    Status::without_daemon(config, &paths.state_dir, &why)
}

fn watch(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    let redraws = io::stdout().is_terminal() && !output.is_json();
    let mut shown = None;
    loop {
        let status = fetch(config);
        let text = || render::status(&status, Timestamp::now()) + "\n";
        if redraws {
            terminal::redraw(&text())?;
        } else if shown.as_ref() != Some(&status) {
            terminal::print(&if output.is_json() {
                terminal::json(&status, false)?
            } else {
                text()
            })?;
        }
        shown = Some(status);
        sleep(WATCH_INTERVAL);
    }
}
