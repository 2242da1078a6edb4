//! The command line: parse, call, print. Each command has a file of its own.

mod accept;
mod allocator;
mod apply;
mod author;
mod check;
mod client;
mod config;
mod confirmation;
#[cfg(feature = "remote")]
mod controller;
#[cfg(feature = "remote")]
mod crds;
mod doctor;
#[cfg(test)]
mod documented;
mod exit;
mod failed_step;
mod faults;
#[cfg(feature = "remote")]
mod fleet;
mod grammar;
mod history;
mod hold;
mod import;
mod logging;
mod logs;
mod manual;
mod nodewright;
mod output;
mod probe;
mod progress;
mod quarantine;
mod reboot;
mod recover;
mod render;
mod report;
mod reset_gpu;
mod run;
mod runtime;
mod selftest;
mod slurm_check;
mod slurm_script;
mod snapshot;
mod status;
mod step_commands;
mod terminal;
mod value;

use std::path::Path;
use std::process::ExitCode;

use nodekeeper_core::text;
use nodekeeper_node::host::launcher;
use nodekeeper_node::probes::gpu::nvml;
use nodekeeper_node::selftest::process as cuda_process;
use nodekeeper_node::step::supervisor;

use self::grammar::{Cli, Command, Public};
use crate::config::Config;

pub fn main() -> ExitCode {
    let cli = match grammar::parse() {
        Ok(cli) => cli,
        Err(error) => {
            drop(error.print());
            return if error.use_stderr() { exit::BAD_INPUT.into() } else { ExitCode::SUCCESS };
        }
    };
    dispatch(cli).unwrap_or_else(|error| {
        terminal::note(&format!("error: {}", text::printable(&format!("{error:#}"))));
        exit::for_error(&error)
    })
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    let command = match cli.command {
        Command::Public(command) => command,
        Command::Fetch => return step_commands::fetch(),
        Command::NodewrightStage { mode } => return step_commands::nodewright_stage(mode),
        Command::RestorePackage { content_dir, job } => {
            return step_commands::restore_package(&content_dir, job);
        }
        Command::RunGpuReset(arguments) => return step_commands::gpu_reset(&arguments),
        Command::RunSelfTest => return step_commands::self_test(),
        Command::RunCuda(arguments) => {
            return Ok(cuda_process::main(&arguments).map(|()| ExitCode::SUCCESS)?);
        }
        Command::Completions { shell } => return manual::completions(shell),
        Command::WriteManPages { dir } => return manual::write_pages(&dir),
        Command::ProbeNvml(arguments) => {
            return Ok(nvml::main(&arguments).map(|()| ExitCode::SUCCESS)?);
        }
        Command::Launch { root, program, arguments } => {
            return Ok(launcher::main(&root, &program, &arguments).map(|()| ExitCode::FAILURE)?);
        }
        Command::Supervise { dir } => return supervisor::main(&dir).map(|()| ExitCode::SUCCESS),
    };
    // An empty NODEKEEPER_CONFIG counts as unset.
    let config_file = cli.config.as_deref().filter(|path| !path.is_empty()).map(Path::new);
    if let (Public::SlurmCheck(output), Some(script)) = (&command, slurm_script::current()) {
        return Ok(slurm_script::main(script, config_file, *output));
    }
    let mut config = Config::load(config_file)?;
    if !matches!(command, Public::Run) {
        client::prefer_system_daemon(&mut config);
    }
    match command {
        Public::Run => run::main(config),
        Public::Check(arguments) => check::main(&config, &arguments),
        Public::Status(arguments) => status::main(&config, &arguments),
        Public::Doctor(arguments) => doctor::main(&config, &arguments),
        Public::Apply(arguments) => apply::main(&config, &arguments),
        Public::History(arguments) => history::main(&config, &arguments),
        Public::Faults(arguments) => faults::main(&config, &arguments),
        Public::Logs(arguments) => logs::main(&config, &arguments),
        Public::Retry(arguments) => recover::retry(&config, &arguments),
        Public::Abort(arguments) => recover::abort(&config, &arguments),
        Public::Reboot(arguments) => reboot::main(&config, &arguments),
        Public::Selftest(arguments) => selftest::main(&config, &arguments),
        Public::Hold(arguments) => hold::main(&config, &arguments),
        Public::Quarantine(arguments) => quarantine::quarantine(&config, &arguments),
        Public::Release(arguments) => quarantine::release(&config, &arguments),
        Public::SlurmCheck(output) => slurm_check::main(&config, output),
        Public::ResetJournal(arguments) => recover::reset_journal(&config, &arguments),
        Public::ResetGpu(arguments) => reset_gpu::main(&config, &arguments),
        Public::Accept(arguments) => accept::main(&config, &arguments),
        Public::Config(arguments) => config::main(&config, &arguments),
        #[cfg(feature = "remote")]
        Public::Controller(arguments) => controller::main(&config, &arguments),
        #[cfg(feature = "remote")]
        Public::Crds(output) => crds::main(output),
        #[cfg(feature = "remote")]
        Public::Fleet(arguments) => fleet::main(&config, &arguments),
        Public::Import(arguments) => import::main(&arguments),
        Public::Nodewright(arguments) => nodewright::main(&config, &arguments),
        Public::Report(arguments) => report::main(&config, &arguments),
        Public::Snapshot(arguments) => snapshot::main(&config, &arguments),
    }
}
