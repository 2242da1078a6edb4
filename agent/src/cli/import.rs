//! `agent import`: turns NodeWright's resources into Rollouts.

use std::path::PathBuf;
use std::process::ExitCode;

use nodekeeper_core::model::package::nodewright_import::{self, Imported};
use nodekeeper_core::planner::validated::ValidRollout;
use nodekeeper_node::host::document;
use serde_json::{Value, json};

use super::output::Output;
use super::terminal;

/// A listing has the status of every node in every resource, so it is far larger than any one object.
const MAX_LISTING_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file with the resources and their deployment policies, or - for standard input
    #[arg(short, long, alias = "filename", value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub fn main(Arguments { file, output }: &Arguments) -> anyhow::Result<ExitCode> {
    let source = document::read_up_to(file, MAX_LISTING_BYTES)?;
    let Imported { rollouts, notes } =
        nodewright_import::convert(source.documents()?).map_err(|cause| source.error(cause))?;
    for rollout in &rollouts {
        let name = rollout.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default();
        let spec = serde_json::from_value(rollout.get("spec").cloned().unwrap_or_default());
        spec.map_err(|error| error.to_string())
            .and_then(|spec| ValidRollout::new(name, spec))
            .map_err(|cause| source.error(format!("{name}: as a Rollout, {cause}")))?;
    }
    if output.is_json() {
        terminal::print(&terminal::json(&json!({"rollouts": rollouts, "notes": notes}), true)?)?;
    } else {
        terminal::print(&serde_saphyr::to_string_multiple(&rollouts)?)?;
        for note in notes {
            terminal::note(&format!("note: {}", terminal::plain(note)));
        }
    }
    Ok(ExitCode::SUCCESS)
}
