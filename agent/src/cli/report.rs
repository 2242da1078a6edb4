//! `agent report`: writes what a vendor's ticket needs, as one archive.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use nodekeeper_core::job::commands::CommandError;
use nodekeeper_core::text::count;
use nodekeeper_node::host::files;
use nodekeeper_node::report::archive;
use nodekeeper_node::report::gather::{Request, gather};

use super::output::Output;
use super::terminal::{self, plain};
use super::{faults, probe};
use crate::config::Config;

const STANDARD_OUTPUT: &str = "-";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it, or `-` for standard output
    #[arg(value_name = "FILE.tar.gz")]
    file: PathBuf,
    /// Leave out what identifies the machine, and people's names and reasons
    #[arg(long)]
    anonymous: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(serde::Serialize)]
struct Written {
    file: String,
    faults: usize,
    evidence: usize,
    missing: Vec<String>,
}

pub fn main(config: &Config, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let file = &arguments.file;
    check_destination(file)?;
    let request = Request {
        node: &config.node_name,
        state_dir: &config.paths.state_dir,
        host: &config.host,
        settings: &config.health,
        anonymous: arguments.anonymous,
    };
    let report = gather(&request, probe::latest(config)?, faults::record(config))?;
    let written = Written {
        file: file.display().to_string(),
        faults: report.faults.faults().len(),
        evidence: report.evidence.len(),
        missing: report.overview.missing.clone(),
    };
    for cause in &written.missing {
        terminal::note(&format!("warning: the report is incomplete: {}", plain(cause)));
    }
    if write(file, &archive::pack(report)?)? {
        arguments.output.print(&written, sentence)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns whether standard output is still free for a message.
pub fn write(file: &Path, archive: &[u8]) -> anyhow::Result<bool> {
    if file == STANDARD_OUTPUT {
        let mut stdout = io::stdout();
        stdout
            .write_all(archive)
            .and_then(|()| stdout.flush())
            .context("cannot write the report")?;
        return Ok(false);
    }
    files::replace_in_shared_folder(file, archive)
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(true)
}

pub fn check_destination(file: &Path) -> anyhow::Result<()> {
    if file == STANDARD_OUTPUT {
        if io::stdout().is_terminal() {
            bail!(CommandError::Usage("standard output is a terminal; name a file".into()));
        }
    } else if fs::symlink_metadata(file).is_ok_and(|existing| !existing.is_file()) {
        // The new file is renamed into place, which would replace even `/dev/null`.
        bail!(CommandError::Usage(format!(
            "{} is not a plain file; name one, or `-` for standard output",
            file.display()
        )));
    }
    Ok(())
}

fn sentence(written: &Written) -> String {
    let (faults, evidence) = (count(written.faults, "fault"), count(written.evidence, "set"));
    format!("Wrote {}, with {faults} on record and {evidence} of evidence.\n", plain(&written.file))
}
