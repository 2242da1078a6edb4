//! `agent nodewright`: stands in for NodeWright's agent.

use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::model::package::nodewright::Mode;
use nodekeeper_node::nodewright::operated::{self, Task};

use crate::config::Config;

/// Where NodeWright's operator mounts the host. Its older versions do not pass this argument.
const DEFAULT_ROOT: &str = "/root";

#[derive(clap::Args)]
pub struct Arguments {
    /// apply, config, post-interrupt, upgrade or uninstall, each also with -check; or interrupt
    mode: String,
    /// Where the host is mounted, the package's folder on the host, and an interrupt's data
    #[arg(required = true, num_args = 1..=3, value_name = "ARGUMENT")]
    rest: Vec<String>,
}

pub fn main(config: &Config, Arguments { mode, rest }: &Arguments) -> anyhow::Result<ExitCode> {
    let (task, folders) = match (mode.parse::<Mode>(), rest.split_last()) {
        (Ok(mode), _) => (Task::Mode(mode), rest.as_slice()),
        (_, Some((data, folders))) if mode == "interrupt" => {
            (Task::Interrupt(data.clone()), folders)
        }
        _ => bail!(CommandError::Usage(format!("`{mode}` is not a mode"))),
    };
    let (root, dir) = match folders {
        [root, dir] => (root.as_str(), dir),
        [dir] => (DEFAULT_ROOT, dir),
        _ => bail!(CommandError::Usage("expected ROOT COPY_DIR, and for an interrupt DATA".into())),
    };
    // NodeWright only tells exit 0 from the rest. Flatten the error, so that a bad package exits 1.
    operated::run(&task, Path::new(root), Path::new(dir), &config.host, &config.maintenance)
        .map_err(|error| anyhow::anyhow!("{error:#}"))?;
    Ok(ExitCode::SUCCESS)
}
