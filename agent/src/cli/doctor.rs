//! `agent doctor`: runs the checks of a node's or a cluster's set-up, and prints their rows.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_core::text::count;

use super::output::Output;
use super::terminal::{self, BAD, BOLD, GOOD, WARY, cell, plain};
use super::{client, probe};
use crate::config::Config;
use crate::doctor::node;
use crate::doctor::report::{Outcome, Report, Row};

#[derive(clap::Args)]
pub struct Arguments {
    /// Check a cluster, not this node
    #[arg(long)]
    cluster: bool,
    /// Implies --cluster [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Implies --cluster [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { cluster, kubeconfig, context, output } = arguments;
    let rows = if *cluster || kubeconfig.is_some() || context.is_some() {
        check_cluster(arguments)?
    } else {
        check_node(config)?
    };
    let report = Report::new(rows);
    output.print(&report, render)?;
    Ok(if report.outcome == Outcome::Problem { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

#[cfg(feature = "remote")]
fn check_cluster(arguments: &Arguments) -> anyhow::Result<Vec<Row>> {
    let Arguments { kubeconfig, context, .. } = arguments;
    super::runtime::block_on(crate::doctor::cluster::check(
        kubeconfig.as_deref(),
        context.as_deref(),
    ))?
}

#[cfg(not(feature = "remote"))]
fn check_cluster(_: &Arguments) -> anyhow::Result<Vec<Row>> {
    anyhow::bail!(nodekeeper_core::text::NO_REMOTE_FEATURE)
}

fn check_node(config: &Config) -> anyhow::Result<Vec<Row>> {
    // Only the daemon's socket counts: a foreground `apply` would not resume a job after a reboot.
    let socket = &config.paths.socket;
    let daemon = if UnixStream::connect(socket).is_ok() {
        Some(client::status(socket).map_err(|error| format!("{error:#}")))
    } else {
        None
    };
    let probe = || {
        // Skip the site's custom checks: they say nothing about the set-up, and may do anything.
        let mut config = config.clone();
        config.health.custom.clear();
        Ok(probe::once(&config)?.health())
    };
    Ok(node::check(config, daemon, probe)?)
}

fn render(report: &Report) -> String {
    let mut lines = Vec::new();
    for row in &report.checks {
        let style = match row.outcome {
            Outcome::Ok => GOOD,
            Outcome::Warning => WARY,
            Outcome::Problem => BAD,
        };
        lines.push(vec![cell(row.outcome, style), plain(row.check), plain(&row.seen)]);
        if let Some(fix) = &row.fix {
            lines.push(vec![plain(""), plain(""), cell(format!("to fix: {fix}"), BOLD)]);
        }
    }
    let total = |outcome: Outcome| {
        let rows = report.checks.iter().filter(|row| row.outcome == outcome);
        count(rows.count(), &outcome.to_string())
    };
    let table = terminal::table("", lines);
    format!("{table}\n{}, {}\n", total(Outcome::Problem), total(Outcome::Warning))
}
