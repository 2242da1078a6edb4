//! `agent logs`: what steps printed, read from the state folder.

use std::path::Path;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use nodekeeper_core::job::journal::{Journal, StepId};
use nodekeeper_core::model::package::Stage;
use nodekeeper_core::text;
use nodekeeper_node::host::files;
use nodekeeper_node::step::{self, Label, Step};
use nodekeeper_node::store;

use super::client;
use super::output::Output;
use super::terminal::{self, BOLD, cell};
use crate::config::Config;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// Takes a stage's name, or `postInterrupt` as a Rollout spells it.
pub fn stage_parser() -> impl TypedValueParser<Value = Stage> {
    const ALIAS: &str = "postInterrupt";
    let names = Stage::ALL.iter().map(|&stage| {
        let name = PossibleValue::new(<&str>::from(stage));
        if stage == Stage::PostInterrupt { name.alias(ALIAS) } else { name }
    });
    PossibleValuesParser::new(names)
        .try_map(|name| if name == ALIAS { Ok(Stage::PostInterrupt) } else { name.parse() })
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this package, from its latest job [default: all of the latest job]
    package: Option<String>,
    /// Only this stage
    #[arg(long, value_parser = stage_parser())]
    stage: Option<Stage>,
    /// Only this step, as numbered in `agent history -o json`
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// Keep printing until the job ends or fails
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(serde::Serialize)]
struct Log<'a> {
    #[serde(flatten)]
    label: &'a Label,
    output: String,
}

impl Arguments {
    /// The matching steps of the latest job that has any.
    fn select(&self, state_dir: &Path) -> Vec<Label> {
        let mut labels = Step::labels(state_dir);
        labels.retain(|label| {
            self.package
                .as_ref()
                .is_none_or(|name| label.packages.iter().any(|package| **package == **name))
                && self.stage.is_none_or(|stage| stage == label.stage)
                && self.step.is_none_or(|step| step == label.step.0)
        });
        let latest = labels.last().map(|label| label.revision);
        labels.retain(|label| Some(label.revision) == latest);
        labels
    }
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let state_dir = &config.paths.state_dir;
    let folder = state_dir.join(step::FOLDER);
    files::if_present(folder.read_dir())
        .with_context(|| format!("cannot read {}", folder.display()))?;
    let found =
        if arguments.follow { follow(config, arguments)? } else { show(state_dir, arguments)? };
    let of_package = arguments.package.as_ref().map(|name| format!(" of the package `{name}`"));
    ensure!(
        found,
        "no such step{} is kept in {}; `agent history` lists what has run",
        of_package.unwrap_or_default(),
        folder.display()
    );
    Ok(ExitCode::SUCCESS)
}

/// Prints the selected steps' output so far. Returns whether there was any such step.
fn show(state_dir: &Path, arguments: &Arguments) -> anyhow::Result<bool> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        steps: Vec<Log<'a>>,
    }
    let labels = arguments.select(state_dir);
    if let Ok(Some(Journal { job: Some(job), .. })) = store::read_journal(state_dir)
        && arguments.step.is_none()
        && labels.last().is_some_and(|label| label.revision != job.revision)
    {
        terminal::note(
            "warning: the current job has run no such step, so this is an earlier job's output",
        );
    }
    let mut steps = Vec::new();
    for label in &labels {
        steps.push(Log { label, output: Step::new(state_dir, label.step).output().more(true)? });
    }
    arguments.output.print(&Report { steps }, |report| {
        let text = |log: &Log| {
            let ending =
                if log.output.is_empty() || log.output.ends_with(['\n', '\r']) { "" } else { "\n" };
            title(log.label) + &text::printable_lines(&log.output) + ending
        };
        report.steps.iter().map(text).collect()
    })?;
    Ok(!labels.is_empty())
}

/// Prints the selected steps as they run, until the job ends or fails. Returns whether there was
/// any such step.
fn follow(config: &Config, arguments: &Arguments) -> anyhow::Result<bool> {
    let state_dir = &config.paths.state_dir;
    let mut shown = StepId(0);
    loop {
        // Read the journal before the steps, so that a job's last step is not missed.
        let journal = store::read_journal(state_dir)?.unwrap_or_default();
        let has_work = match &journal.job {
            Some(job) => job.failure().is_none(),
            None => !journal.queue.is_empty(),
        };
        let more_may_come =
            has_work && arguments.step.is_none() && client::find(&config.paths).is_some();
        for label in arguments.select(state_dir) {
            if label.step > shown && label.step <= journal.last_step {
                follow_step(state_dir, &label, arguments.output)?;
                shown = label.step;
            }
        }
        if !more_may_come {
            return Ok(shown > StepId(0));
        }
        sleep(FOLLOW_INTERVAL);
    }
}

fn follow_step(state_dir: &Path, label: &Label, format: Output) -> anyhow::Result<()> {
    let step = Step::new(state_dir, label.step);
    let mut reader = step.output();
    if !format.is_json() {
        terminal::print(&title(label))?;
    }
    let mut line_is_open = false;
    loop {
        let ended = !step.is_running()?;
        let output = reader.more(ended)?;
        if !format.is_json() {
            let mut text = text::printable_lines(&output);
            if !text.is_empty() {
                line_is_open = !text.ends_with('\n');
            }
            if ended && line_is_open {
                text.push('\n');
            }
            terminal::print(&text)?;
        } else if !output.is_empty() {
            terminal::print(&terminal::json(&Log { label, output }, false)?)?;
        }
        if ended {
            return Ok(());
        }
        sleep(FOLLOW_INTERVAL);
    }
}

fn title(label: &Label) -> String {
    let packages = text::join(&label.packages, ", ");
    format!("{}\n", cell(format!("==> {packages}: {} (step {})", label.stage, label.step.0), BOLD))
}
