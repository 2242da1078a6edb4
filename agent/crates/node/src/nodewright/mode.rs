//! Runs the steps of one mode of a package.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, ensure};
use nodekeeper_core::job::journal::{Fault, Reason};
use nodekeeper_core::model::package::nodewright::{Config, Mode, STEPS, Step};
use nodekeeper_core::text::join;

use super::records::{self, Records};
use super::{config, copy};
use crate::host::{self, Host, files};
use crate::step::runner::{self, Runner};

pub struct Run {
    /// The package's files, with its `configmaps`.
    pub dir: PathBuf,
    pub records: Records,
    /// In place of what the history says.
    pub previous_version: Option<String>,
    pub host: Host,
    pub runner: Runner,
}

/// A step was killed, which is not its own failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Killed(String);

fn error_of(fault: Fault) -> anyhow::Error {
    if fault.reason == Reason::Killed {
        Killed(fault.detail).into()
    } else {
        anyhow::anyhow!(fault.detail)
    }
}

/// Nobody may be reading, and the work must go on all the same.
pub fn say(line: impl fmt::Display) {
    drop(writeln!(io::stdout(), "{line}"));
}

impl Run {
    pub fn mode(&mut self, mode: Mode) -> anyhow::Result<()> {
        let config = config::read_config(&self.dir)?;
        say(format_args!("{mode} of {} {}", config.package_name, config.package_version));
        if mode.work() != Mode::Uninstall {
            let missing = config
                .expected_config_files
                .iter()
                .find(|it| !self.dir.join("configmaps").join(it).exists());
            missing.map_or(Ok(()), |it| {
                Err(anyhow::anyhow!("the package expects the config file {it}"))
            })?;
            let overlay = self.dir.join("root_dir");
            overlay.is_dir().then(|| copy::merge(&overlay, "/".as_ref())).transpose()?;
        }
        records::write(&self.records.shared_flag("START"), "")?;
        if mode.is_check() { self.check(&config, mode) } else { self.work(&config, mode) }
    }

    fn work(&mut self, config: &Config, mode: Mode) -> anyhow::Result<()> {
        let always =
            env::var("OVERLAY_ALWAYS_RUN_STEP").is_ok_and(|it| it.eq_ignore_ascii_case("true"));
        for step in config.steps(mode) {
            let flag = self.records.flag(config, step);
            if matches!(mode, Mode::Apply | Mode::PostInterrupt)
                && !step.idempotence
                && !always
                && flag.exists()
            {
                say(format_args!("{}: skipped, since it has run before", step.path.display()));
                continue;
            }
            self.step(config, mode, step)?;
            // A flag that outlived a power cut could vouch for files that did not.
            self.host.flush(&self.dir)?;
            let always_runs = if step.idempotence { "True" } else { "False" };
            records::write(
                &flag,
                &format!("last_run: {}\nstep_always_runs: {always_runs}\n", jiff::Timestamp::now()),
            )?;
        }
        Ok(())
    }

    /// Every check runs, even after one has failed.
    fn check(&mut self, config: &Config, mode: Mode) -> anyhow::Result<()> {
        let all_checked = self.records.shared_flag(&format!("{mode}_ALL_CHECKED"));
        files::if_present(fs::remove_file(&all_checked))?;
        let results: Vec<_> =
            config.steps(mode).iter().map(|step| (step, self.step(config, mode, step))).collect();
        // `True` means that it failed.
        let line = |(step, result): &(&Step, anyhow::Result<()>)| {
            format!("{} {}\n", step.path.display(), if result.is_err() { "True" } else { "False" })
        };
        records::write(
            &self.records.shared_flag("check_results"),
            &join(results.iter().map(line), ""),
        )?;
        results.into_iter().try_for_each(|(_, result)| result)?;
        records::write(&all_checked, "")?;
        match mode.work() {
            Mode::Apply | Mode::Upgrade => {
                self.records.note_version(config, &config.package_version)?;
            }
            Mode::Uninstall => self.records.note_removal(config)?,
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self, config: &Config, mode: Mode, step: &Step) -> anyhow::Result<()> {
        let (steps, title) = (self.dir.join(STEPS), step.path.display().to_string());
        let program = steps.join(&step.path);
        let executable = fs::metadata(&program)?.permissions().mode() | 0o100;
        fs::set_permissions(&program, Permissions::from_mode(executable))?;

        let mut command = host::command(program);
        for argument in &step.arguments {
            let variable = |name| {
                env::var_os(name)
                    .with_context(|| format!("{title} needs the variable {name}, which is not set"))
            };
            command
                .arg(argument.strip_prefix("env:").map_or_else(|| Ok(argument.into()), variable)?);
        }
        command
            .current_dir(&self.dir)
            .envs(&step.env)
            .env("STEP_ROOT", steps)
            .env("SKYHOOK_DIR", &self.dir);
        if mode.work() == Mode::Upgrade {
            let previous = self
                .previous_version
                .clone()
                .map_or_else(|| self.records.previous_version(config), Ok)?;
            let versions = [previous.as_str(), &config.package_version];
            command.envs(["PREVIOUS_VERSION", "CURRENT_VERSION"].into_iter().zip(versions));
            command.args(versions.iter().filter(|_| step.upgrade_step));
        }
        let log = Path::new(&*config.package_name).join(&*config.package_version).join(&step.path);
        self.program(command, &title, &log, &step.returncodes)
    }

    pub fn program(
        &mut self,
        command: Command,
        title: &str,
        log: &Path,
        accepted: &[i32],
    ) -> anyhow::Result<()> {
        say(format_args!("{title}: running"));
        let mut log = self.records.log(log);
        let mut sink = |bytes: &[u8]| {
            drop(io::stdout().write_all(bytes));
            drop(log.as_mut().map(|it| it.write_all(bytes)));
        };
        let status =
            self.runner.run(command, title, runner::NO_TIMEOUT, &mut sink).map_err(error_of)?;
        if !status.code().is_some_and(|code| accepted.contains(&code)) {
            runner::judge(title, status).map_err(error_of)?;
            ensure!(!status.success(), "{title} exited with 0, which is not among its returncodes");
        }
        Ok(())
    }
}
