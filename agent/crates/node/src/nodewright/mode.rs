//! Runs the steps of one mode of a NodeWright package, as NodeWright's own agent does.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use nodekeeper_core::model::package::nodewright::{CONFIGMAPS, Config, Mode, STEPS, Step};

use super::records::{self, Records};
use super::{config, copy};
use crate::host::{self, Host, files, mounts};
use crate::step::runner::{self, Runner, error_of};
use crate::step::secrets;

pub(super) struct PackageRunner {
    /// The package's files, with its `configmaps`.
    pub dir: PathBuf,
    pub records: Records,
    /// The version that an upgrade starts from. If it is `None`, the history file is asked.
    pub previous_version: Option<String>,
    /// The variables that NodeWright's operator would have set, if it is not the caller.
    pub operator_env: Vec<(&'static str, OsString)>,
    pub host: Host,
    pub runner: Runner,
}

impl PackageRunner {
    pub fn run_mode(&mut self, mode: Mode) -> anyhow::Result<()> {
        let config = config::read_config(&self.dir)?;
        print_line(format_args!("{mode} of {} {}", config.package_name, config.package_version));
        if mode.work() != Mode::Uninstall {
            for name in &config.expected_config_files {
                let path = self.dir.join(CONFIGMAPS).join(name);
                ensure!(path.exists(), "the package expects the config file {name}");
            }
            let overlay = self.dir.join("root_dir");
            if overlay.is_dir() {
                copy::merge(&self.dir, &overlay, "/".as_ref())?;
            }
        }
        // A package counts on its pod to end its mounts, and a mount left in the package's folder would
        // be emptied with that folder. An error is harmless: the steps then cannot mount either.
        let _ = mounts::keep_from_host();
        records::write(&self.records.shared_flag("START"), "")?;
        if mode.is_check() { self.run_checks(&config, mode) } else { self.run_work(&config, mode) }
    }

    /// Runs the steps until one fails, and writes a flag file for each that succeeds.
    fn run_work(&mut self, config: &Config, mode: Mode) -> anyhow::Result<()> {
        let ignores_flags = env::var("OVERLAY_ALWAYS_RUN_STEP")
            .is_ok_and(|value| value.eq_ignore_ascii_case("true"));
        let skips_flagged = matches!(mode, Mode::Apply | Mode::PostInterrupt) && !ignores_flags;
        for step in config.steps(mode) {
            let flag = self.records.flag(config, step);
            if skips_flagged && !step.idempotence && flag.exists() {
                let path = step.path.display();
                print_line(format_args!("{path}: skipped, since it has run before"));
                continue;
            }
            self.run_step(config, mode, step)?;
            // The flag must not survive a power cut that the step's own writes do not.
            self.host.flush(&self.dir)?;
            let now = Timestamp::now();
            let always_runs = records::python_bool(step.idempotence);
            records::write(&flag, &format!("last_run: {now}\nstep_always_runs: {always_runs}\n"))?;
        }
        Ok(())
    }

    /// Runs every check, even after one has failed, and returns the first failure.
    fn run_checks(&mut self, config: &Config, mode: Mode) -> anyhow::Result<()> {
        let all_checked = self.records.shared_flag(&format!("{mode}_ALL_CHECKED"));
        files::if_present(fs::remove_file(&all_checked))?;
        let mut lines = Vec::new();
        let mut outcome = Ok(());
        for step in config.steps(mode) {
            let result = self.run_step(config, mode, step);
            let failed = records::python_bool(result.is_err());
            lines.push(format!("{} {failed}\n", step.path.display()));
            outcome = outcome.and(result);
        }
        records::write(&self.records.shared_flag("check_results"), &lines.concat())?;
        outcome?;
        records::write(&all_checked, "")?;
        match mode.work() {
            Mode::Apply | Mode::Upgrade => {
                self.records.record_version(config, &config.package_version)?;
            }
            Mode::Uninstall => self.records.record_uninstall(config)?,
            _ => {}
        }
        Ok(())
    }

    fn run_step(&mut self, config: &Config, mode: Mode, step: &Step) -> anyhow::Result<()> {
        let title = step.path.display().to_string();
        let steps_dir = self.dir.join(STEPS);
        let program = steps_dir.join(&step.path);
        let executable = fs::metadata(&program)?.permissions().mode() | 0o100;
        fs::set_permissions(&program, Permissions::from_mode(executable))?;

        let mut command = host::command(program);
        for argument in &step.arguments {
            command.arg(self.expand_argument(argument, &title)?);
        }
        command.current_dir(&self.dir).envs(self.operator_env.iter().cloned()).envs(&step.env);
        command.env("STEP_ROOT", steps_dir).env("SKYHOOK_DIR", &self.dir);
        if mode.work() == Mode::Upgrade {
            let previous = match &self.previous_version {
                Some(version) => version.clone(),
                None => self.records.previous_version(config)?,
            };
            let current = &*config.package_version;
            command.env("PREVIOUS_VERSION", &previous).env("CURRENT_VERSION", current);
            if step.upgrade_step {
                command.arg(previous).arg(current);
            }
        }
        let log = Path::new(&*config.package_name).join(&*config.package_version).join(&step.path);
        self.run_program(command, &title, &log, &step.returncodes)
    }

    /// An argument `env:NAME` stands for the value of that variable.
    fn expand_argument(&self, argument: &str, title: &str) -> anyhow::Result<OsString> {
        let Some(name) = argument.strip_prefix("env:") else { return Ok(argument.into()) };
        ensure!(
            !secrets::is_secret(name),
            "{title} takes the secret {name} as an argument, which any user could read; \
             have it read the variable instead"
        );
        let from_operator = self.operator_env.iter().find(|(key, _)| *key == name);
        from_operator
            .map(|(_, value)| value.clone())
            .or_else(|| env::var_os(name))
            .with_context(|| format!("{title} needs the variable {name}, which is not set"))
    }

    /// Runs `command` with its output going to standard output and to the log named `log`. It succeeds
    /// if its exit code is one of `success_codes`.
    pub fn run_program(
        &mut self,
        command: Command,
        title: &str,
        log: &Path,
        success_codes: &[i32],
    ) -> anyhow::Result<()> {
        print_line(format_args!("{title}: running"));
        let mut log = self.records.create_log(log);
        let mut sink = |bytes: &[u8]| {
            drop(io::stdout().write_all(bytes));
            if let Some(log) = &mut log {
                drop(log.write_all(bytes));
            }
        };
        let status =
            self.runner.run(command, title, runner::NO_TIMEOUT, &mut sink).map_err(error_of)?;
        if status.code().is_some_and(|code| success_codes.contains(&code)) {
            return Ok(());
        }
        runner::check_status(title, status).map_err(error_of)?;
        bail!("{title} exited with 0, which is not among its returncodes")
    }
}

/// Like `println!`, but the work goes on if standard output is closed.
pub(super) fn print_line(line: impl fmt::Display) {
    drop(writeln!(io::stdout(), "{line}"));
}
