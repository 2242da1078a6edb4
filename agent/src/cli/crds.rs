//! `agent crds`: prints the custom resource definitions.

use std::process::ExitCode;

use nodekeeper_cluster::crd;

use super::output::Output;
use super::terminal;

pub fn main(output: Output) -> anyhow::Result<ExitCode> {
    let definitions = crd::definitions();
    let text = if output.is_json() {
        terminal::json(
            &serde_json::json!({"apiVersion": "v1", "kind": "List", "items": definitions}),
            true,
        )?
    } else {
        serde_saphyr::to_string_multiple(&definitions)?
    };
    terminal::print(&text)?;
    Ok(ExitCode::SUCCESS)
}
