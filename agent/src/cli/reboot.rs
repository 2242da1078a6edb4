//! `agent reboot`: requests a reboot, or cancels the request.

use std::process::ExitCode;

use nodekeeper_core::model::author::Author;
use nodekeeper_node::engine::handle::Command;

use super::author::{parse_reason, user};
use super::confirmation::{Confirmation, send};
use super::output::Output;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// Why the node should reboot. Kept in the history
    #[arg(long, value_name = "TEXT", value_parser = parse_reason, required_unless_present = "cancel")]
    reason: Option<String>,
    /// Cancel the request
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let author = Author { by: user(), note: arguments.reason.clone() };
    let reason = author.note.as_ref().filter(|_| !arguments.cancel);
    let reason = reason.map(|reason| format!("{reason} (from {})", author.by));
    let confirmation = if reason.is_some() {
        Confirmation {
            message: "the node reboots once it has a slot; follow it with `agent status --watch`"
                .into(),
            of_running_job: Some("must end first"),
        }
    } else {
        Confirmation { message: "the reboot request is cancelled".into(), of_running_job: None }
    };
    send(config, Command::Reboot(reason), author, confirmation, arguments.output)
}
