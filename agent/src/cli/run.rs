//! `agent run`: the daemon.

use std::process::ExitCode;

use super::runtime::block_on;
use super::{allocator, logging};
use crate::config::Config;
use crate::daemon;

pub fn main(config: Config) -> anyhow::Result<ExitCode> {
    allocator::share_one_arena();
    logging::to_stderr();
    block_on(daemon::run(config))??;
    Ok(ExitCode::SUCCESS)
}
