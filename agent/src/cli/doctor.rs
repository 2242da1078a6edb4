//! `agent doctor`

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_cluster::client::{connect, user_config};
use nodekeeper_core::text::count;

use super::output::Output;
use super::runtime::block_on;
use super::terminal::{self, BAD, BOLD, GOOD, WARY, cell, plain};
use super::{check, client};
use crate::config::Config;
use crate::daemon::protocol::{Request, Response};
use crate::doctor::{Outcome, Report, Row, cluster, look, node};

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
    let report = Report::new(if *cluster || kubeconfig.is_some() || context.is_some() {
        block_on(of_cluster(arguments))??
    } else {
        of_node(config)?
    });
    output.print(&report, render)?;
    Ok(u8::from(report.outcome == Outcome::Problem).into())
}

async fn of_cluster(arguments: &Arguments) -> anyhow::Result<Vec<Row>> {
    let (config, _) =
        user_config(arguments.kubeconfig.as_deref(), arguments.context.as_deref()).await?;
    Ok(cluster::judge(&look::cluster::cluster(&connect(config)?).await))
}

fn of_node(config: &Config) -> anyhow::Result<Vec<Row>> {
    // Not the socket of an `apply` in the foreground, which would not resume a job after a reboot.
    let socket = &config.paths.socket;
    let daemon =
        UnixStream::connect(socket).is_ok().then(|| match client::ask(socket, &Request::Status) {
            Ok(Response::Status(status)) => Ok(*status),
            Ok(_) => Err(client::MISMATCH.to_owned()),
            Err(error) => Err(format!("{error:#}")),
        });
    let probe = || {
        // A site's own checks say nothing about the set-up, and may do anything.
        let mut config = config.clone();
        config.health.custom.clear();
        Ok(check::probe(&config)?.health())
    };
    Ok(node::judge(config, &look::node(config, daemon, probe)?))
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
        let mend = row.mend.as_ref().map(|mend| cell(format!("to mend: {mend}"), BOLD));
        lines.extend(mend.map(|mend| vec![plain(""), plain(""), mend]));
    }
    let [problems, warnings] = [Outcome::Problem, Outcome::Warning].map(|outcome| {
        count(report.checks.iter().filter(|it| it.outcome == outcome).count(), &outcome.to_string())
    });
    format!("{}\n{problems}, {warnings}\n", terminal::table("", lines))
}
