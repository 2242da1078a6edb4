//! The process that resets GPUs.
//!
//! The driver refuses a reset while persistence mode is on. So that is switched off first, and on again
//! whatever becomes of the reset.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::job::journal::{Failure, FailureReason};
use nodekeeper_core::text;

use super::persistence;
use super::smi::{NAME, NvidiaSmi};
use crate::host::enter;
use crate::host::files;
use crate::probes::gpu::holders;
use crate::step::runner::{self, OnStop, Runner};

/// For each call. It is under the timeout of a repair's step, which leaves time to clean up.
const TIMEOUT: Duration = Duration::from_mins(4);
const HOLDERS_NAMED: usize = 8;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Where the host's root is mounted. The other paths are the host's.
    #[arg(long, default_value = "/")]
    root: PathBuf,
    #[arg(long)]
    procfs: PathBuf,
    /// A folder that the next run will have too. A step starts in one.
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    #[arg(required = true, value_delimiter = ',')]
    gpus: Vec<PciAddress>,
}

pub fn main(arguments: &Arguments) -> anyhow::Result<()> {
    enter::now(&arguments.root).context("cannot enter the host")?;
    let smi = NvidiaSmi::find(Path::new("/"))?
        .with_context(|| format!("the host has no `{NAME}`; set `repair.resetCommand`"))?;
    smi.mount_sysfs().context("cannot mount sysfs in the driver container's root")?;
    let mut work = Calls { smi: &smi, runner: Runner::new(OnStop::Terminate)? };

    let record = std::path::absolute(arguments.folder.join(persistence::FILE))?;
    let mut switched_off = persistence::read(&record);
    let persistent: Vec<_> =
        arguments.gpus.iter().copied().filter(|gpu| work.is_persistent(*gpu)).collect();
    switched_off.extend(&persistent);
    persistence::write(&record, &switched_off)
        .with_context(|| format!("cannot write {}", record.display()))?;

    let reset = work
        .set_persistence(&persistent, false)
        .and_then(|()| work.reset(&arguments.gpus))
        .map_err(|failure| explain(failure, arguments));

    // A new runner has not heard of a signal that stopped the first one.
    let mut clean_up = Calls { smi: &smi, runner: Runner::new(OnStop::LetFinish)? };
    // A GPU from an earlier run may have gone since, and must not fail every later reset.
    let (named, earlier): (Vec<_>, Vec<_>) =
        switched_off.into_iter().partition(|gpu| arguments.gpus.contains(gpu));
    if let Err(failure) = clean_up.set_persistence(&earlier, true) {
        print(format!("persistence mode may still be off: {}\n", failure.detail).as_bytes());
    }
    let restored = clean_up.set_persistence(&named, true);
    if restored.is_ok() {
        files::if_present(fs::remove_file(&record))?;
    }
    reset?;
    restored.map_err(runner::error_of).context("persistence mode is still off")
}

/// The holders are looked for only after a refusal, since the fabric manager has every GPU open, and
/// lets go of one for a reset.
fn explain(failure: Failure, arguments: &Arguments) -> anyhow::Error {
    let was_refused = failure.reason == FailureReason::Exit;
    let error = runner::error_of(failure);
    let holders = holders::of_gpus(&arguments.procfs, &arguments.gpus);
    if holders.is_empty() || !was_refused {
        return error;
    }
    let holders = text::first_few(holders.iter(), HOLDERS_NAMED);
    error.context(format!("the reset was refused, and the GPU is held open by {holders}"))
}

/// Calls of `nvidia-smi`, each under a deadline.
struct Calls<'a> {
    smi: &'a NvidiaSmi,
    runner: Runner,
}

impl Calls<'_> {
    /// A GPU that needs a reset may not answer, and its reset is still worth a try.
    fn is_persistent(&mut self, gpu: PciAddress) -> bool {
        let gpu = gpu.to_string();
        let query = ["--query-gpu=persistence_mode", "--format=csv,noheader", "-i", &gpu];
        let mut output = Vec::new();
        drop(self.run(&query, &mut |bytes| output.extend_from_slice(bytes)));
        String::from_utf8_lossy(&output).lines().any(|line| line.trim() == "Enabled")
    }

    /// Tries every GPU, and returns the first failure.
    fn set_persistence<'a>(
        &mut self,
        gpus: impl IntoIterator<Item = &'a PciAddress>,
        is_on: bool,
    ) -> Result<(), Failure> {
        let mode = if is_on { "1" } else { "0" };
        let mut result = Ok(());
        for gpu in gpus {
            result = result.and(self.run(&["-pm", mode, "-i", &gpu.to_string()], &mut print));
        }
        result
    }

    fn reset(&mut self, gpus: &[PciAddress]) -> Result<(), Failure> {
        self.run(&["--gpu-reset", "-i", &text::join(gpus, ",")], &mut print)
    }

    fn run(&mut self, arguments: &[&str], sink: &mut dyn FnMut(&[u8])) -> Result<(), Failure> {
        let title = format!("`{NAME} {}`", arguments.join(" "));
        let mut command = self.smi.command();
        command.args(arguments);
        let status = self.runner.run(command, &title, TIMEOUT, sink)?;
        runner::check_status(&title, status)
    }
}

/// The work goes on even if its reader has gone.
fn print(bytes: &[u8]) {
    drop(io::stdout().write_all(bytes));
}
