//! `agent fleet watch ROLLOUT`

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::StreamExt;
use kube::Client;
use nodekeeper_cluster::cache::{Kind, Objects};
use nodekeeper_cluster::client::{DEADLINE, call};
use nodekeeper_cluster::clock;
use nodekeeper_cluster::watch::{self, Watches};
use nodekeeper_core::model::rollout_status::{Batch, Counts, Phase};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::standing::Standing;
use nodekeeper_core::planner::{self, forecast, summary};
use nodekeeper_core::text::{brief, first_few, join};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::slots::{self, Row};
use crate::cli::output::Output;
use crate::cli::terminal::{self, BOLD, GOOD, WARY, cell, plain};

const REDRAW_EVERY: Duration = Duration::from_secs(1);
const BAR_WIDTH: u32 = 40;
const HOLDERS_SHOWN: usize = 15;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Frame {
    rollout: String,
    phase: Phase,
    counts: Counts,
    batches: Vec<Batch>,
    holders: Vec<Row>,
    /// What the first node waits for, while none holds a slot.
    waiting_for: Option<String>,
    seconds_left: Option<u64>,
    /// Set while the cluster cannot be heard. The rest is then as it was last seen.
    error: Option<String>,
}

pub async fn main(client: &Client, name: &str, output: Output) -> anyhow::Result<ExitCode> {
    // A watch would retry for ever where a plain read says what is wrong.
    call(Kind::Rollout.api(client).get(name))
        .await
        .with_context(|| format!("cannot read the Rollout {name}"))?;
    let redraws = io::stdout().is_terminal() && !output.is_json();
    let (mut events, mut watches, mut objects) =
        (watch::events(client), Watches::default(), Objects::default());
    let mut ticks = interval(REDRAW_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut shown, mut trouble) = (None, None::<(String, Instant)>);
    loop {
        tokio::select! {
            Some((kind, event)) = events.next() => {
                if let Err(error) = &event && !kind.is_optional() {
                    if shown.is_none() {
                        bail!("cannot watch the cluster: {error}");
                    }
                    trouble = Some((error.to_string(), Instant::now()));
                }
                watches.apply(&mut objects, kind, event);
                continue;
            }
            _ = ticks.tick(), if watches.are_complete() || shown.is_some() => {}
        }
        objects.fleet.now = clock::now();
        trouble.take_if(|(_, at)| at.elapsed() > 6 * DEADLINE);
        let frame = Frame {
            error: trouble.as_ref().map(|(error, _)| error.clone()),
            ..Frame::of(&objects, name)?
        };
        let line = frame.line();
        if redraws {
            terminal::redraw(&frame.screen(objects.fleet.now))?;
        } else if shown.as_ref() != Some(&line) {
            let left = frame.time_left().map(|it| format!("; {it}")).unwrap_or_default();
            terminal::print(&if output.is_json() {
                terminal::json(&frame, false)?
            } else {
                format!("{}\n", plain(line.clone() + &left))
            })?;
        }
        shown = Some(line);
        match frame.phase {
            Phase::Complete if watches.are_complete() => return Ok(ExitCode::SUCCESS),
            Phase::Halted if watches.are_complete() => return Ok(ExitCode::FAILURE),
            _ => {}
        }
    }
}

impl Frame {
    fn of(objects: &Objects, name: &str) -> anyhow::Result<Self> {
        let rollout = objects.rollouts.get(name).with_context(|| format!("{name} was deleted"))?;
        let policy = rollout
            .policy
            .as_ref()
            .map_err(|cause| anyhow::anyhow!("{name} is not valid: {cause}"))?;
        let (fleet, mut plan) = (&objects.fleet, planner::plan(&objects.fleet));
        let nodes = plan.standings.remove(name).unwrap_or_default();
        let status = summary::of(fleet, policy, &nodes, &rollout.reported);
        let holders: Vec<_> = plan
            .holders
            .iter()
            .filter(|it| it.rollout == name)
            .map(|it| Row::of(fleet, it.slot, &it.standing()))
            .collect();
        let first = |wanted: fn(&Standing) -> bool| {
            let (node, standing) = nodes.iter().find(|(_, it)| wanted(it))?;
            Some(format!("{node}: {}", planner::reason(fleet, name, node, standing)?))
        };
        let waiting_for = first(|it| matches!(it, Standing::Failed(_) | Standing::Lost(_)))
            .or_else(|| first(|it| matches!(it, Standing::Waiting(_) | Standing::InProgress(_))))
            .or_else(|| first(|it| matches!(it, Standing::Queued | Standing::Blocked(_))));
        let is_moving = matches!(status.phase, Phase::InProgress | Phase::Waiting);
        Ok(Self {
            rollout: name.to_owned(),
            seconds_left: is_moving
                .then(|| forecast::of(fleet, policy, &BTreeSet::new()).time)
                .flatten()
                .map(|it| it.as_secs()),
            waiting_for: waiting_for.filter(|_| holders.is_empty()),
            phase: status.phase,
            counts: status.counts,
            batches: status.batches,
            holders,
            error: None,
        })
    }

    fn total(&self) -> u32 {
        self.counts.selected - self.counts.ignored
    }

    fn progress(&self) -> String {
        let Counts { done, blocked, failed, lost, .. } = self.counts;
        let trouble = [(blocked, "blocked"), (failed, "failed"), (lost, "lost")];
        let trouble = trouble
            .into_iter()
            .filter(|(nodes, _)| *nodes > 0)
            .map(|(nodes, word)| format!("{nodes} {word}"));
        let batches = self
            .batches
            .iter()
            .filter(|_| self.phase != Phase::Complete)
            .map(|it| format!("{} batch {}", it.compartment, it.number).trim().to_owned());
        join(
            [format!("{done} of {} done", self.total())].into_iter().chain(trouble).chain(batches),
            ", ",
        )
    }

    fn time_left(&self) -> Option<String> {
        self.seconds_left.map(|it| format!("about {} left", brief(Duration::from_secs(it))))
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let error = self
            .error
            .iter()
            .map(|it| format!("the cluster was not heard in the last minute: {it}"));
        self.waiting_for.iter().cloned().chain(error)
    }

    /// All that is worth a new line when it changes.
    fn line(&self) -> String {
        let stage = |it: &Row| {
            let trouble = it
                .reason
                .as_deref()
                .filter(|reason| it.state != "in_progress" || reason.starts_with("the drain: "));
            format!("{} ({})", it.node, trouble.or(it.stage.as_deref()).unwrap_or(it.state))
        };
        let holders =
            (!self.holders.is_empty()).then(|| first_few(self.holders.iter().map(stage), 5));
        let head = format!("{}: {}, {}", self.rollout, self.phase, self.progress());
        join([head].into_iter().chain(holders).chain(self.notes()), "; ")
    }

    fn screen(&self, now: Moment) -> String {
        let filled =
            (self.counts.done * BAR_WIDTH).checked_div(self.total()).unwrap_or(BAR_WIDTH) as usize;
        let bar = format!(
            "[{}{}]",
            cell("#".repeat(filled), GOOD),
            "-".repeat((BAR_WIDTH as usize).saturating_sub(filled))
        );
        let figures = join([self.progress()].into_iter().chain(self.time_left()), "; ");
        let rows = self.holders.iter().take(HOLDERS_SHOWN).map(|it| (it, true));
        let table =
            if self.holders.is_empty() { String::new() } else { slots::table_of(rows, now) };
        let more = self
            .holders
            .len()
            .checked_sub(HOLDERS_SHOWN)
            .filter(|it| *it > 0)
            .map(|it| format!("and {it} more"));
        let notes = join(
            more.into_iter().chain(self.notes()).map(|it| format!("{}\n", cell(it, WARY))),
            "",
        );
        format!(
            "{}: {}\n{bar} {}\n\n{table}{notes}",
            cell(&self.rollout, BOLD),
            self.phase,
            plain(figures)
        )
    }
}
