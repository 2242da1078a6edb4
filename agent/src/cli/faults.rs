//! `agent faults`: every fatal or warning finding that the node has had, across boots.

use std::process::ExitCode;

use jiff::Timestamp;
use nodekeeper_core::health::faults::fault::{EndedBy, Fault};
use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::text::brief;
use nodekeeper_node::fault_file;

use super::output::Output;
use super::terminal::{self, BAD, Cell, DIM, WARY, cell, header, plain, table};
use super::value::parse;
use super::{client, render};
use crate::config::Config;
use crate::daemon::protocol::{Request, Response};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only the faults that were seen within this time, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = parse::<Period>)]
    since: Option<Period>,
    #[command(flatten)]
    output: Output,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    faults: Vec<&'a Fault>,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let record = record(config)?;
    let now = Moment(Timestamp::now());
    let is_wanted = |fault: &&Fault| {
        let age = now.since(fault.last_seen);
        fault.is_open() || arguments.since.is_none_or(|since| age <= since.get())
    };
    let report = Report { faults: record.faults().iter().filter(is_wanted).collect() };
    arguments.output.print(&report, |report| match (&*report.faults, arguments.since) {
        ([], Some(since)) => format!("No fault is on record in the last {}.\n", brief(since.get())),
        ([], None) => {
            format!("No fault is on record in {}.\n", plain(config.paths.state_dir.display()))
        }
        (faults, _) => list(faults),
    })?;
    if client::find(&config.paths).is_none() {
        terminal::note(
            "No daemon is running, so no new fault is recorded. `agent check` probes now.",
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// The daemon's record, which may be ahead of the file. Only root and its own user get that one.
pub fn record(config: &Config) -> anyhow::Result<FaultRecord> {
    let answer = client::find(&config.paths).map(|socket| client::ask(&socket, &Request::Faults));
    match answer {
        Some(Ok(Response::Faults(record))) => Ok(record),
        _ => Ok(fault_file::read(&config.paths.state_dir, config.host.boot_id().ok().as_ref())?),
    }
}

fn list(faults: &[&Fault]) -> String {
    let titles = ["BEGAN", "SEVERITY", "DEVICE", "PART", "DRIVER", "COUNT", "ENDED BY", "FAULT"];
    let row = |fault: &&Fault| {
        vec![
            plain(render::clock(fault.first_seen.0)),
            severity(fault),
            plain(fault.device.as_deref().unwrap_or("-")),
            part(fault),
            plain(fault.driver_version.as_deref().unwrap_or("-")),
            plain(fault.count),
            plain(
                ending(fault)
                    .map_or_else(|| "-".into(), |(by, after)| format!("{by} after {after}")),
            ),
            plain(describe(fault)),
        ]
    };
    table("", [header(&titles)].into_iter().chain(faults.iter().map(row)))
}

/// The rows of `agent history` for the start of `fault` and for its end, each with its time.
pub fn history_rows(fault: &Fault) -> impl Iterator<Item = (Timestamp, Vec<Cell>)> {
    let device = fault.device.as_ref().map(|device| format!("{device}: ")).unwrap_or_default();
    let row = |Moment(at), state, what: String| {
        let what = plain(format!("{device}{what}"));
        (at, vec![plain(render::clock(at)), plain("(fault)"), plain(""), plain(""), state, what])
    };
    let began = row(fault.first_seen, severity(fault), describe(fault));
    let ended = fault.ended_at.zip(ending(fault)).map(|(at, (by, after))| {
        row(at, plain("ended"), format!("{} ended by {by} after {after}", fault.name()))
    });
    [began].into_iter().chain(ended)
}

fn severity(fault: &Fault) -> Cell {
    cell(fault.severity, if fault.is_fatal() { BAD } else { WARY })
}

fn part(fault: &Fault) -> Cell {
    match fault.part.id() {
        Some(id) if fault.replaced => cell(format!("{id} (replaced)"), DIM),
        id => plain(id.unwrap_or("-")),
    }
}

/// What ended the fault, and how long it had lasted.
fn ending(fault: &Fault) -> Option<(EndedBy, String)> {
    Some((fault.ended_by?, brief(fault.ended_at?.since(fault.first_seen))))
}

/// The message of an Xid, or of its repeat, begins with the Xid's name.
fn describe(fault: &Fault) -> String {
    match fault.code {
        Some(_) => fault.message.clone(),
        None => format!("{}: {}", fault.check, fault.message),
    }
}
