//! `agent config validate` and `agent config show`.

use std::process::ExitCode;

use serde_json::json;

use super::output::Output;
use super::terminal::{self, plain};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the config. Exits 0 if it is valid, and 64 if not
    Validate,
    /// Print the settings in force, defaults included, as a config
    Show,
}

/// Loading `config` has already validated it, so `validate` only has to say so.
pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    match arguments.command {
        Command::Validate => {
            let message = match &config.file {
                Some(file) => format!("{} is valid", file.display()),
                None => "there is no config file, so the defaults apply".to_owned(),
            };
            let report = json!({"valid": true, "file": config.file});
            arguments.output.print(&report, |_| format!("{}\n", plain(message)))?;
        }
        Command::Show if arguments.output.is_json() => {
            terminal::print(&terminal::json(config, true)?)?;
        }
        Command::Show => terminal::print(&serde_saphyr::to_string(config)?)?,
    }
    Ok(ExitCode::SUCCESS)
}
