//! `agent status`: asks the daemon, or reads the state folder if none answers.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use nodekeeper_node::store;

use super::exit;
use super::failed_step::FailedStep;
use super::output::Output;
use super::{client, render, terminal};
use crate::config::Config;
use crate::config::paths::Paths;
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
    let (status, state_dir) = fetch(config);
    arguments.output.print(&status, |status| text(status, state_dir))?;
    Ok(exit::for_verdict(status.health.verdict))
}

fn text(status: &Status, state_dir: &Path) -> String {
    let failed = FailedStep::of_job(state_dir, &status.maintenance);
    render::status(status, Timestamp::now()) + &failed.map(|step| step.output()).unwrap_or_default()
}

/// The status from the user's own agent, or else from the system's, or else from a state folder. Also
/// returns the state folder that it is about.
fn fetch(config: &Config) -> (Status, &Path) {
    let agent = config.all_paths().find_map(|paths| Some((client::find(paths)?, paths)));
    let why = match agent.map(|(socket, paths)| (client::status(&socket), paths)) {
        Some((Ok(status), paths)) => return (status, &paths.state_dir),
        Some((Err(error), _)) => format!("{error:#}"),
        None => "the daemon is not running".to_owned(),
    };
    let state_dir = &paths_to_show(config).state_dir;
    (Status::without_daemon(config, state_dir, &why), state_dir)
}

/// Chooses between the user's state folder and the system's. One with a job or an unusable journal
/// comes first, and then one with any journal.
fn paths_to_show(config: &Config) -> &Paths {
    let needs_attention = |paths: &&Paths| match store::read_journal(&paths.state_dir) {
        Ok(journal) => journal.is_some_and(|journal| journal.job.is_some()),
        Err(_) => true,
    };
    let has_journal = |paths: &&Paths| matches!(store::read_journal(&paths.state_dir), Ok(Some(_)));
    // Search backwards, so that the system's job is never hidden behind a user's.
    if let Some(paths) = config.all_paths().rfind(needs_attention) {
        return paths;
    }
    config.all_paths().find(has_journal).unwrap_or(&config.paths)
}

fn watch(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    let redraws = io::stdout().is_terminal() && !output.is_json();
    let mut shown = None;
    loop {
        let (status, state_dir) = fetch(config);
        let text = || text(&status, state_dir) + "\n";
        if redraws {
            terminal::redraw(&text())?;
        } else if shown.as_ref() != Some(&status) {
            let update = if output.is_json() { terminal::json(&status, false)? } else { text() };
            terminal::print(&update)?;
        }
        shown = Some(status);
        sleep(WATCH_INTERVAL);
    }
}
