//! A made-up GPU fleet to try nodekeeper on. See docs/start/playground.md.
//!
//! The control plane, the chart, the controller and the agents are real. This program stands in for
//! the hardware and the kubelets.

#![expect(clippy::indexing_slicing, reason = "indexing a JSON value gives null for what is absent")]

mod cluster;
mod fleet;
mod folder;
mod kubelet;
mod node;
mod release;
mod request;
mod server;
mod supervisor;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

use folder::Folder;
use request::{Answer, Request};

/// A made-up GPU fleet to try nodekeeper on
#[derive(Parser)]
#[command(name = "playground")]
enum Cli {
    /// Start a playground, and run it until Ctrl-C
    Start,
    /// The process that `start` supervises.
    #[command(hide = true)]
    Serve { folder: PathBuf },
    #[command(flatten)]
    Ask(Request),
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(cli: Cli) -> Result<()> {
    match cli {
        Cli::Start => supervisor::run(),
        Cli::Serve { folder } => {
            supervisor::end_with_it();
            server::run(&Folder::at(folder))
        }
        Cli::Ask(request) => match request.send(&Folder::from_environment()?.socket())? {
            Answer::Done(message) => {
                println!("{message}");
                Ok(())
            }
            Answer::RunAgent { arguments, environment } => {
                let mut agent = Command::new(rig::built("agent"));
                Err(agent.args(arguments).envs(environment).exec()).context("cannot run the agent")
            }
        },
    }
}
