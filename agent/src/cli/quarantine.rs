//! `agent quarantine` and `agent release`.

use std::process::ExitCode;

use nodekeeper_node::engine::handle::Command;

use super::author::Reason;
use super::confirmation::{Confirmation, send};
use super::output::Output;
use crate::config::Config;

#[derive(clap::Args)]
#[command(mut_arg("reason", |reason| reason.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct ReleaseArguments {
    /// Release a node that is not ready
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    output: Output,
}

pub fn quarantine(
    config: &Config,
    Arguments { reason, output }: &Arguments,
) -> anyhow::Result<ExitCode> {
    let confirmation = Confirmation {
        message: "quarantined until `agent release`".into(),
        of_running_job: Some("goes on, and the node stays out afterwards"),
    };
    send(config, Command::Quarantine, reason.author(), confirmation, *output)
}

pub fn release(
    config: &Config,
    ReleaseArguments { force, reason, output }: &ReleaseArguments,
) -> anyhow::Result<ExitCode> {
    let confirmation =
        Confirmation { message: "released".into(), of_running_job: Some("must still be verified") };
    let command = Command::Release { force: *force };
    send(config, command, reason.author().noting_force(*force), confirmation, *output)
}
