//! The hidden commands that run as steps of a job: `agent fetch`, `agent restore-package`,
//! `agent nodewright-stage`, `agent run-gpu-reset` and `agent run-self-test`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use nodekeeper_core::job::journal::Revision;
use nodekeeper_core::model::package::nodewright::Mode;
use nodekeeper_node::gpu_reset::process as gpu_reset;
use nodekeeper_node::nodewright::hosted;
use nodekeeper_node::package_files::PackageFiles;
use nodekeeper_node::selftest::progress::Progress;
use nodekeeper_node::step::{self, Step};
use signal_hook::consts::SIGTERM;

use super::runtime::block_on;
use super::{exit, render, terminal};
use crate::daemon::signals::Signals;

pub fn fetch() -> anyhow::Result<ExitCode> {
    as_step(|step| block_on(step.fetch())?)
}

pub fn restore_package(content_dir: &Path, job: u64) -> anyhow::Result<ExitCode> {
    let files = PackageFiles::in_folder(content_dir);
    as_step(|_| files.once_for(Revision(job), || files.restore()))
}

pub fn nodewright_stage(mode: Mode) -> anyhow::Result<ExitCode> {
    as_step(|_| hosted::run(mode))
}

/// `agent reset-gpu` runs this too, outside any step.
pub fn gpu_reset(arguments: &gpu_reset::Arguments) -> anyhow::Result<ExitCode> {
    if std::env::var_os(step::STEP_DIR_VARIABLE).is_some() {
        return as_step(|_| gpu_reset::main(arguments));
    }
    gpu_reset::main(arguments).map(|()| ExitCode::SUCCESS)
}

/// The step succeeds whatever the self-test finds. The engine reads that from the step's folder.
pub fn self_test() -> anyhow::Result<ExitCode> {
    as_step(|step| {
        let test = step.take_self_test()?;
        let log = |progress: Progress| terminal::note(&progress.to_string());
        let run = block_on(async {
            let mut signals = Signals::new()?;
            // If this write fails, so does the last one, which reports it.
            let keep = |failed| drop(step.write_self_test(&failed));
            let run = test.run(&log, &keep, signals.received()).await;
            anyhow::Ok(run.map_err(|_| step::Killed("the self-test was told to stop".into()))?)
        })??;
        step.write_self_test(&run)?;
        Ok(terminal::print(&render::self_test("this node", &run.report))?)
    })
}

/// Runs `work` as the step that started this process. The cause of a failure goes to the journal,
/// as well as to the step's log.
fn as_step(work: impl FnOnce(&Step) -> anyhow::Result<()>) -> anyhow::Result<ExitCode> {
    let folder = std::env::var_os(step::STEP_DIR_VARIABLE).context("only a step may run this")?;
    let step = Step::at(PathBuf::from(folder));
    let Err(error) = work(&step) else { return Ok(ExitCode::SUCCESS) };
    let cause = terminal::plain(format!("{error:#}")).to_string();
    terminal::note(&cause);
    step.explain(&cause);
    Ok(if error.is::<step::Killed>() { exit::for_signal(SIGTERM) } else { ExitCode::FAILURE })
}
