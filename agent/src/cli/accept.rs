//! `agent accept`: makes the current hardware the expected hardware, and clears logged errors.

use std::process::ExitCode;

use anyhow::bail;

use super::author::Reason;
use super::client::{Agent, UNEXPECTED_RESPONSE};
use super::output::Output;
use super::render;
use crate::config::Config;
use crate::daemon::protocol::{Request, Response};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this device: a PCI address, an RDMA device or an interface
    device: Option<String>,
    #[command(flatten)]
    reason: Reason,
    #[command(flatten)]
    output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    Agent::with(config, async |agent| {
        let request = Request::Accept { device: arguments.device.clone() };
        let Response::Status(status) = agent.ask_as(request, arguments.reason.author()).await?
        else {
            bail!(UNEXPECTED_RESPONSE)
        };
        arguments.output.print(&status.health, |health| render::health(&status.node, health))?;
        Ok(ExitCode::SUCCESS)
    })
}
