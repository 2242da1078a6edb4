//! The last lines that a failed step printed, for `agent status` and `agent apply`.
//!
//! The command reads them from the step's folder itself, so the folder's mode decides who sees them.
//! The daemon serves no output to anyone.

use std::io;
use std::path::Path;

use nodekeeper_core::job::journal::StepId;
use nodekeeper_core::job::mask::Masker;
use nodekeeper_core::job::view::View;
use nodekeeper_core::text;
use nodekeeper_node::step::Step;
use nodekeeper_node::store;

const LINES_SHOWN: usize = 15;
const LINE_CHARS_SHOWN: usize = 300;
/// In bytes. A shorter value, such as `1` or `true`, is no secret, and turns up all over the output.
const SHORTEST_SETTING_MASKED: usize = 6;
const CUT: &str = "...";

pub struct FailedStep {
    id: StepId,
    /// Names the package, its version, the stage and the exit status.
    statement: String,
    last_lines: io::Result<Vec<String>>,
}

impl FailedStep {
    pub fn read(state_dir: &Path, id: StepId, statement: &str) -> Self {
        let output = Step::new(state_dir, id).output().more(true);
        let last_lines =
            output.and_then(|output| Ok(last_lines(&without_settings(state_dir, &output)?)));
        Self { id, statement: text::printable(statement), last_lines }
    }

    /// The step that the job has failed at, or is about to try again.
    pub fn of_job(state_dir: &Path, view: &View) -> Option<Self> {
        let mut packages = view.packages.iter();
        let (id, statement) =
            packages.find_map(|package| package.step.zip(package.detail.as_ref()))?;
        Some(Self::read(state_dir, id, statement))
    }

    /// `driver 580.65.06 failed in apply (exit 100): dkms: bad return status`
    pub fn headline(&self) -> String {
        let last_line = self.last_lines.iter().flatten().last().map(|line| line.trim());
        match last_line {
            // The agent's own steps, such as a fetch, print the cause that the statement has already.
            Some(line) if !self.statement.contains(line.trim_end_matches(CUT)) => {
                format!("{}: {line}", self.statement)
            }
            _ => self.statement.clone(),
        }
    }

    /// A paragraph, with the empty line before it. It is empty if the step printed nothing.
    pub fn output(&self) -> String {
        let logs = format!("`agent logs --step {}`", self.id.0);
        match &self.last_lines {
            Ok(lines) if lines.is_empty() => String::new(),
            Ok(lines) => format!(
                "\nThe failed step's last output ({logs} has more):\n  | {}\n",
                lines.join("\n  | ")
            ),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                format!("\nRoot can read the failed step's output with {logs}.\n")
            }
            Err(error) => format!("\nThe failed step's output cannot be read: {error}\n"),
        }
    }
}

/// A status gets pasted into tickets, and some packages have a token in their `env` or `config`.
fn without_settings(state_dir: &Path, output: &str) -> io::Result<String> {
    let local = store::read_local_state(state_dir).map_err(io::Error::other)?;
    let packages = local.documents.values().flat_map(|rollout| &rollout.packages);
    let values = packages.flat_map(|package| {
        let env = package.env.values().map(|value| value.as_bytes());
        env.chain(package.config.values().map(String::as_bytes))
    });
    let masker = Masker::new(values.filter(|value| value.len() >= SHORTEST_SETTING_MASKED));
    Ok(masker.map_err(io::Error::other)?.text(output))
}

fn last_lines(output: &str) -> Vec<String> {
    let output = text::printable_lines(output);
    let lines: Vec<_> = output.trim_end().lines().collect();
    let last = lines.iter().skip(lines.len().saturating_sub(LINES_SHOWN));
    last.map(|line| match line.char_indices().nth(LINE_CHARS_SHOWN) {
        Some((end, _)) => format!("{}{CUT}", &line[..end]),
        None => (*line).to_owned(),
    })
    .collect()
}
