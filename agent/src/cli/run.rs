//! `agent run`: the daemon.

use std::process::ExitCode;

use super::logging;
use super::runtime::block_on;
use crate::config::Config;
use crate::daemon;

pub fn main(config: Config) -> anyhow::Result<ExitCode> {
    logging::to_stderr();
    block_on(daemon::run(config))??;
    Ok(ExitCode::SUCCESS)
}
