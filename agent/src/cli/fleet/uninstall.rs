//! `agent fleet uninstall`

use std::fmt::Write;

use kube::Client;
use nodekeeper_cluster::commands::uninstall::{Report, prepare, uninstall};
use nodekeeper_core::model::command::Action;

use super::cluster::{self, Timeout};
use crate::cli::author::Reason;
use crate::cli::output::Output;
use crate::cli::terminal::plain;

#[derive(clap::Args)]
pub struct Arguments {
    /// Before stopping them: only refuse if a job is under way, and let none start for 10m
    #[arg(long)]
    prepare: bool,
    #[command(flatten)]
    reason: Reason,
}

pub async fn main(client: &Client, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let action = Action::Uninstall { prepare: arguments.prepare };
    let submitted =
        cluster::submit(client, action, arguments.reason.text(), Timeout::UNUSED).await?;
    let report = if arguments.prepare { prepare(client).await } else { uninstall(client).await };
    submitted.record_result(client, report.as_ref().map(text)).await;
    output.print(&report?, text)
}

fn text(report: &Report) -> String {
    let mut text = match report.no_slots_until {
        Some(until) => format!("no job is under way, and none will start before {until}\n"),
        None => "nodekeeper's conditions, taints and cordons are removed\n".into(),
    };
    for node in report.left_cordoned.iter().map(plain) {
        let _ = writeln!(
            text,
            "{node} was never verified or is quarantined, so it stays cordoned until `kubectl uncordon {node}`"
        );
    }
    text
}
