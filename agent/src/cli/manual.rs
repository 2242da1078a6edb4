//! `agent completions`, and the man pages that the packages carry.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use super::grammar::{Cli, Public};
use super::terminal;

const FILES_AND_CODES: &str = "\
The config is /etc/nodekeeper/config.yaml, or the file that --config or NODEKEEPER_CONFIG names. \
The journal, the history and the logs of steps are in /var/lib/nodekeeper.

Bad usage or a bad file exits 64, and changes nothing.";

/// The command line without its hidden commands, which clap's generators would otherwise list.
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
    let mut top = public_interface().after_long_help(FILES_AND_CODES);
    top.build();
    let mut commands = vec![top];
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands().cloned());
        let page = clap_mangen::Man::new(command)
            .source(concat!("nodekeeper ", env!("CARGO_PKG_VERSION")));
        page.generate_to(dir).with_context(|| format!("cannot write to {}", dir.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
