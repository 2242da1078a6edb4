//! `agent fleet validate`: checks files of Rollouts and Budgets, with no cluster.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use nodekeeper_core::model::document::BadFile;
use nodekeeper_core::planner::manifest;
use nodekeeper_core::text::{count, printable};
use nodekeeper_node::host::document;
use serde::Serialize;

use crate::cli::output::Output;
use crate::cli::{exit, terminal};

/// A whole repository, rendered into one stream, is larger than any one object may be.
const MAX_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The files with Rollouts and Budgets, or - for standard input
    #[arg(short, long, alias = "filename", value_name = "FILE", required = true, num_args = 1..)]
    file: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    files: Vec<File>,
}

#[derive(Serialize)]
struct File {
    file: String,
    rollouts: Vec<String>,
    budgets: Vec<String>,
    /// The first mistake in the file. The lists above are empty then.
    error: Option<String>,
}

pub fn main(arguments: &Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let files: Vec<_> = arguments.file.iter().map(|path| check(path)).collect();
    let errors: Vec<_> = files.iter().filter_map(|file| file.error.as_ref()).collect();
    for error in &errors {
        terminal::note(&format!("error: {}", printable(error)));
    }
    let is_valid = errors.is_empty();
    // A check of the wrong files must not pass.
    if is_valid
        && files.iter().all(|file| file.rollouts.is_empty() && file.budgets.is_empty())
        && let Some(first) = arguments.file.first()
    {
        let others = if files.len() > 1 { ", and neither does any other" } else { "" };
        let cause = format!("the file holds no Rollout or Budget of nodekeeper.dev{others}");
        return Err(BadFile::new(first, cause).into());
    }
    output.print(&Report { files }, text)?;
    Ok(if is_valid { ExitCode::SUCCESS } else { exit::BAD_INPUT.into() })
}

fn check(path: &Path) -> File {
    let file = path.display().to_string();
    match document::read_up_to(path, MAX_BYTES).and_then(|source| manifest::validate(&source)) {
        Ok(manifest) => File {
            file,
            rollouts: manifest.rollouts.iter().map(|rollout| rollout.name().to_owned()).collect(),
            budgets: manifest.budgets.into_iter().map(|budget| budget.name).collect(),
            error: None,
        },
        Err(error) => {
            File { file, rollouts: Vec::new(), budgets: Vec::new(), error: Some(error.to_string()) }
        }
    }
}

fn text(Report { files }: &Report) -> String {
    let rollouts = count(files.iter().map(|file| file.rollouts.len()).sum(), "Rollout");
    let budgets = count(files.iter().map(|file| file.budgets.len()).sum(), "Budget");
    match files.iter().filter(|file| file.error.is_some()).count() {
        0 => format!("{rollouts} and {budgets} are valid.\n"),
        bad => format!("There is a mistake in {bad} of {}.\n", count(files.len(), "file")),
    }
}
