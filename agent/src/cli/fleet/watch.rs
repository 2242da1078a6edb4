//! `agent fleet watch ROLLOUT`

use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::StreamExt;
use kube::Client;
use nodekeeper_cluster::cache::Objects;
use nodekeeper_cluster::client::{DEADLINE, call};
use nodekeeper_cluster::clock;
use nodekeeper_cluster::kind::Kind;
use nodekeeper_cluster::watch::{self, Watches};
use nodekeeper_core::model::rollout_status::{Counts, Phase};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::progress::ProgressState;
use nodekeeper_core::planner::explain::slots::Row;
use nodekeeper_core::planner::explain::watch::{Frame, frame};
use nodekeeper_core::planner::reason::Reason;
use nodekeeper_core::text::{brief, first_few, join};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::tables;
use crate::cli::output::Output;
use crate::cli::terminal::{self, BOLD, GOOD, WARY, cell, plain};

const REDRAW_EVERY: Duration = Duration::from_secs(1);
const BAR_WIDTH: u32 = 40;
const HOLDERS_SHOWN: usize = 15;
const HOLDERS_NAMED: usize = 5;

/// The latest failure to watch the cluster. It is shown until none has come for a while.
struct WatchError {
    message: String,
    at: Instant,
}

pub async fn main(client: &Client, name: &str, output: Output) -> anyhow::Result<ExitCode> {
    // A plain read comes first, because it reports an error where a watch would retry for ever.
    call(Kind::Rollout.api(client).get(name))
        .await
        .with_context(|| format!("cannot read the Rollout {name}"))?;
    let redraws = io::stdout().is_terminal() && !output.is_json();
    let mut events = watch::events(client);
    let mut watches = Watches::default();
    let mut objects = Objects::default();
    let mut ticks = interval(REDRAW_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_line = None;
    let mut last_error = None;
    loop {
        tokio::select! {
            Some((kind, event)) = events.next() => {
                if let Err(error) = &event && !kind.is_optional() {
                    if last_line.is_none() {
                        bail!("cannot watch the cluster: {error}");
                    }
                    last_error = Some(WatchError { message: error.to_string(), at: Instant::now() });
                }
                watches.apply(&mut objects, kind, event);
                continue;
            }
            _ = ticks.tick(), if watches.are_complete() || last_line.is_some() => {}
        }
        objects.fleet.now = clock::now();
        last_error.take_if(|error| error.at.elapsed() > 6 * DEADLINE);
        let error = last_error.as_ref().map(|error| error.message.clone());
        let frame = Frame { error, ..current_frame(&objects, name)? };
        let line = line(&frame);
        if redraws {
            terminal::redraw(&screen(&frame, objects.fleet.now))?;
        } else if last_line.as_ref() != Some(&line) {
            terminal::print(&if output.is_json() {
                terminal::json(&frame, false)?
            } else {
                format!("{}{}\n", plain(&line), time_left(&frame))
            })?;
        }
        last_line = Some(line);
        match frame.phase {
            Phase::Complete if watches.are_complete() => return Ok(ExitCode::SUCCESS),
            Phase::Halted if watches.are_complete() => return Ok(ExitCode::FAILURE),
            _ => {}
        }
    }
}

fn current_frame<'a>(objects: &'a Objects, name: &str) -> anyhow::Result<Frame<'a>> {
    let object = objects.rollouts.get(name).with_context(|| format!("{name} was deleted"))?;
    match &object.validated {
        Ok(rollout) => Ok(frame(&objects.fleet, rollout)),
        Err(invalid) => bail!("{name} is not valid: {}", invalid.cause),
    }
}

/// The output for a pipe. It has all that is worth a new line when it changes, so not the time left.
fn line(frame: &Frame) -> String {
    let mut parts = vec![format!("{}: {}, {}", frame.rollout, frame.phase, progress(frame))];
    if !frame.holders.is_empty() {
        parts.push(first_few(frame.holders.iter().map(describe_holder), HOLDERS_NAMED));
    }
    parts.extend(notes(frame));
    join(parts, "; ")
}

/// A holder is shown with its stage, or with its reason if it is in trouble or a pod holds it up.
fn describe_holder(row: &Row) -> String {
    let waits_for_pod = matches!(row.explanation.0, Some(Reason::Drain { progress: Some(_), .. }));
    let detail = if row.state != ProgressState::InProgress || waits_for_pod {
        row.explanation.text()
    } else {
        row.stage.map_or_else(|| row.state.to_string(), String::from)
    };
    format!("{} ({detail})", row.node)
}

/// The output for a terminal.
fn screen(frame: &Frame, now: Moment) -> String {
    let counts = &frame.counts;
    let filled = (counts.done * BAR_WIDTH).checked_div(counts.not_ignored()).unwrap_or(BAR_WIDTH);
    let mut screen = format!(
        "{}: {}\n[{}{}] {}{}\n\n",
        cell(frame.rollout, BOLD),
        frame.phase,
        cell("#".repeat(filled as usize), GOOD),
        "-".repeat(BAR_WIDTH.saturating_sub(filled) as usize),
        plain(progress(frame)),
        time_left(frame)
    );
    let (shown, hidden) = frame.holders.split_at(frame.holders.len().min(HOLDERS_SHOWN));
    if !shown.is_empty() {
        screen += &tables::slots(shown, &[], now);
    }
    if !hidden.is_empty() {
        let _ = writeln!(screen, "{}", cell(format!("and {} more", hidden.len()), WARY));
    }
    for note in notes(frame) {
        let _ = writeln!(screen, "{}", cell(note, WARY));
    }
    screen
}

fn progress(frame: &Frame) -> String {
    let Counts { done, blocked, failed, lost, .. } = frame.counts;
    let mut parts = vec![format!("{done} of {} done", frame.counts.not_ignored())];
    for (nodes, word) in [(blocked, "blocked"), (failed, "failed"), (lost, "lost")] {
        if nodes > 0 {
            parts.push(format!("{nodes} {word}"));
        }
    }
    if frame.phase != Phase::Complete {
        for batch in &frame.batches {
            parts.push(format!("{} batch {}", batch.compartment, batch.number).trim().to_owned());
        }
    }
    join(parts, ", ")
}

/// The end of a line, or nothing if there is no estimate.
fn time_left(frame: &Frame) -> String {
    match frame.seconds_left {
        Some(seconds) => format!("; about {} left", brief(Duration::from_secs(seconds))),
        None => String::new(),
    }
}

fn notes(frame: &Frame) -> impl Iterator<Item = String> {
    let errors = frame.error.iter();
    let errors =
        errors.map(|error| format!("the cluster was not heard in the last minute: {error}"));
    let warnings = frame.warnings.iter().map(|warning| format!("warning: {warning}"));
    frame.waiting_for.iter().cloned().chain(errors).chain(warnings)
}
