//! `agent quarantine` and `agent release`.

use std::process::ExitCode;

use nodekeeper_core::model::author::Author;
use nodekeeper_node::engine::handle::Command;

use super::author::{Reason, user};
use super::confirmation::{Confirmation, send};
use super::output::Output;
use crate::config::Config;

// The flags that `agent quarantine` shares with `agent fleet quarantine`.
#[derive(clap::Args)]
#[command(mut_arg("reason", |reason| reason.required(true)))]
pub struct QuarantineTerms {
    #[command(flatten)]
    pub reason: Reason,
}

// The flags that `agent release` shares with `agent fleet release`.
#[derive(clap::Args)]
pub struct ReleaseTerms {
    /// Release a node that is not ready
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    reason: Reason,
}

impl ReleaseTerms {
    /// The history is to show that a release was forced.
    pub fn given_by(&self, by: String) -> Author {
        let Author { by, note } = self.reason.given_by(by);
        let parts: Vec<_> = note.into_iter().chain(self.force.then(|| "--force".into())).collect();
        Author { by, note: (!parts.is_empty()).then(|| parts.join(", ")) }
    }
}

#[derive(clap::Args)]
pub struct Arguments<Terms: clap::Args> {
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    output: Output,
}

pub fn quarantine(
    config: &Config,
    Arguments { terms, output }: &Arguments<QuarantineTerms>,
) -> anyhow::Result<ExitCode> {
    let confirmation = Confirmation {
        message: "quarantined until `agent release`".into(),
        of_running_job: Some("goes on, and the node stays out afterwards"),
    };
    send(config, Command::Quarantine, terms.reason.author(), confirmation, *output)
}

pub fn release(
    config: &Config,
    Arguments { terms, output }: &Arguments<ReleaseTerms>,
) -> anyhow::Result<ExitCode> {
    let confirmation =
        Confirmation { message: "released".into(), of_running_job: Some("must still be verified") };
    let command = Command::Release { force: terms.force };
    send(config, command, terms.given_by(user()), confirmation, *output)
}
