//! `agent completions`, and the man pages that the packages carry.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use super::{Cli, Public, terminal};

/// The command line without its hidden commands, which the generators would list.
fn public_interface() -> clap::Command {
    let whole = Cli::command();
    let top = clap::Command::new("agent").version(env!("CARGO_PKG_VERSION"));
    Public::augment_subcommands(top)
        .about(whole.get_about().cloned().unwrap_or_default())
        .args(whole.get_arguments().cloned())
        .subcommands(whole.find_subcommand("completions").cloned())
        .disable_help_subcommand(true)
}

pub fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_interface(), "agent", &mut script);
    terminal::print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_pages(dir: &Path) -> anyhow::Result<ExitCode> {
    clap_mangen::generate_to(public_interface(), dir)
        .with_context(|| format!("cannot write to {}", dir.display()))?;
    Ok(ExitCode::SUCCESS)
}
