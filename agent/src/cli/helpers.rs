//! The hidden commands that steps call.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use nodekeeper_core::model::package::nodewright::Mode;
use nodekeeper_node::nodewright::{hosted, mode};
use nodekeeper_node::step::{self, Step};

use super::runtime::block_on;
use super::terminal;

/// As a shell reports a child that died of SIGTERM.
const KILLED: u8 = 143;

pub fn fetch() -> anyhow::Result<ExitCode> {
    as_step(|step| block_on(step.fetch())?)
}

pub fn nodewright_stage(mode: Mode) -> anyhow::Result<ExitCode> {
    as_step(|_| hosted::run(mode))
}

/// The cause of a failure goes to the journal, as well as to the step's log.
fn as_step(work: impl FnOnce(&Step) -> anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    let step = Step::at(PathBuf::from(
        std::env::var_os(step::MARKER).context("only a step may run this")?,
    ));
    let Err(error) = work(&step) else { return Ok(ExitCode::SUCCESS) };
    let cause = terminal::plain(format!("{error:#}")).to_string();
    terminal::note(&cause);
    step.explain(&cause);
    Ok(if error.is::<mode::Killed>() { KILLED.into() } else { ExitCode::FAILURE })
}
