//! Turns a task into the [`Orders`] for its supervisor, and writes the files that they need.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use nodekeeper_core::job::journal::{Job, LocalState, StepId, Task, Work};
use nodekeeper_core::job::programs::interpreter;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::model::names::{Name, Script, ServiceName, Version};
use nodekeeper_core::model::package::content::Dialect;
use nodekeeper_core::model::package::{OnTimeout, Package, Stage};
use nodekeeper_core::model::period::Period;

use super::folder::{FETCH_REQUEST, SELF_TEST, Step};
use super::orders::{Orders, Program};
use super::package_folder;
use super::runner::NO_TIMEOUT;
use crate::context::Context;
use crate::host::{OWN_PROGRAM, files};
use crate::{fetch, package_files, store};

pub fn for_task(
    context: &Context,
    local: &LocalState,
    job: &Job,
    task: &Task,
    step: &Step,
) -> anyhow::Result<Orders> {
    let settings = &context.settings;
    let package_run = || {
        PackageRun::of_task(context, local, job, task)
            .context("the journal names a package that its Rollout lacks")
    };
    let run_scripts = |kinds: &[ScriptKind]| {
        let package_run = package_run()?;
        let mut orders = package_run.orders(context, kinds, step)?;
        if let Some(restore) = package_run.restore(context, local, job) {
            orders.programs.insert(0, restore);
        }
        Ok(orders)
    };
    match &task.work {
        Work::Reboot => {
            let timeout = settings.reboot_retry_after.max(Period::minutes(1));
            Ok(interrupt(
                context,
                "the reboot command",
                &settings.reboot_command,
                Vec::new(),
                timeout,
            ))
        }
        Work::Restart { services, timeout } => Ok(restart(context, services, *timeout)),
        Work::Fetch => fetch(context, &package_run()?.package, local.journal.next_step(), step),
        Work::SelfTest => self_test(context, step),
        Work::Needed => run_scripts(&[ScriptKind::Needed]),
        Work::Secrets | Work::Verify => bail!("the task has no step"),
        Work::Script { .. } => {
            let scripts: &[_] = if task.recheck {
                &[ScriptKind::Check]
            } else {
                &[ScriptKind::Run, ScriptKind::Check]
            };
            run_scripts(scripts)
        }
    }
}

/// Prepares the `needed` check of a package that is installed.
pub fn for_drift(
    context: &Context,
    local: &LocalState,
    name: &Name,
    step: &Step,
) -> anyhow::Result<Orders> {
    let installed = local.journal.installed.get(name).context("the package is not installed")?;
    let package_run = PackageRun {
        package: local.installed_package(name).context("the package is not installed")?,
        rollout: &installed.rollout,
        previous_version: None,
        content: installed.content,
        stage: Stage::Prepare,
        attempt: 1,
        // A job may start during this check, and would rewrite the package's own config folder.
        config_dir: step.dir.join("config"),
    };
    package_run.orders(context, &[ScriptKind::Needed], step)
}

/// Orders to reboot or to restart services. On a made-up machine the default commands fail, since
/// they would act on the real one.
fn interrupt(
    context: &Context,
    title: &str,
    command: &Argv,
    arguments: Vec<String>,
    timeout: Period,
) -> Orders {
    let mut argv = command.words().to_vec();
    argv.extend(arguments);
    let mut orders = Orders::for_command(title, argv, timeout);
    if MaintenanceSettings::is_built_in(command) && !context.host.is_real() {
        orders.error = Some(format!("refusing to run {title}: `host.procfs` is not a real procfs"));
    }
    orders
}

fn restart(context: &Context, services: &BTreeSet<ServiceName>, timeout: Period) -> Orders {
    let Context { settings, host, .. } = context;
    let names = services.iter().map(ToString::to_string).collect();
    let mut orders =
        interrupt(context, "the service command", &settings.service_command, names, timeout);
    if let Some(reload) = settings.reload_command(host.is_real() && host.runs_systemd()) {
        // A site's own command may have the right to restart services, and no other.
        let may_fail = !MaintenanceSettings::is_built_in(&settings.service_command);
        let reload = Program::new("the reload of systemd", reload.words().to_vec());
        orders.programs.insert(0, Program { may_fail, ..reload });
    }
    orders
}

fn fetch(context: &Context, package: &Package, id: StepId, step: &Step) -> anyhow::Result<Orders> {
    let argv = vec![OWN_PROGRAM.into(), "fetch".into()];
    let mut orders = Orders::for_command("the fetch", argv, package.timeout());
    let into = store::content_folder(&context.state_dir, id);
    match fetch::Request::new(package, into, &context.settings.sources) {
        Ok(request) => step.write(FETCH_REQUEST, &request)?,
        // A bad auth file fails the step, and so uses an attempt and shows in `agent status`.
        Err(error) => orders.error = Some(format!("{error:#}")),
    }
    Ok(orders)
}

/// Each part of a self-test has a deadline of its own, so that a hang is reported with its GPU. The
/// step's is only a backstop.
fn self_test(context: &Context, step: &Step) -> anyhow::Result<Orders> {
    const BUILT_IN_TIMEOUTS: u32 = 30;
    let test = context.self_test.for_step();
    step.write(SELF_TEST, &test)?;
    let of_commands: Duration =
        test.settings.commands.iter().map(|command| command.timeout.get()).sum();
    let backstop =
        of_commands + Duration::from_mins(10) + test.settings.timeout.get() * BUILT_IN_TIMEOUTS;
    let timeout = Period::seconds(backstop.min(NO_TIMEOUT).as_secs());
    Ok(Orders::for_command(
        "the self-test",
        vec![OWN_PROGRAM.into(), "run-self-test".into()],
        timeout,
    ))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ScriptKind {
    Needed,
    Run,
    Check,
}

impl ScriptKind {
    /// The script's key in a package, which is also its file name in the step's folder.
    fn name(self) -> &'static str {
        match self {
            Self::Needed => "needed",
            Self::Run => "run",
            Self::Check => "check",
        }
    }
}

/// One run of a package's scripts, with all that their environment tells them.
struct PackageRun<'a> {
    package: Package,
    rollout: &'a Name,
    previous_version: Option<&'a Version>,
    /// The step that fetched the package's files, if it has a source.
    content: Option<StepId>,
    stage: Stage,
    attempt: u32,
    config_dir: PathBuf,
}

impl<'a> PackageRun<'a> {
    fn of_task(context: &Context, local: &LocalState, job: &'a Job, task: &Task) -> Option<Self> {
        let target = job.targets.iter().find(|target| task.packages.contains(&target.name))?;
        Some(Self {
            package: local.package_in_job(job, target)?,
            rollout: &job.rollout,
            previous_version: target.previous.as_ref(),
            content: target.content,
            stage: task.stage,
            attempt: task.tries.saturating_add(1),
            config_dir: package_folder::config_dir(&context.state_dir, &target.name),
        })
    }

    /// Writes the config files, and each script of these `kinds` that the package has.
    fn orders(
        &self,
        context: &Context,
        kinds: &[ScriptKind],
        step: &Step,
    ) -> anyhow::Result<Orders> {
        let work_dir = package_folder::work_dir(&context.state_dir, &self.package.name);
        files::make_private_folder(&work_dir)?;
        files::renew_private_folder(&self.config_dir)?;
        for (name, contents) in &self.package.config {
            files::write_private(&self.config_dir.join(&**name), contents.as_bytes())?;
        }

        let mut programs = Vec::new();
        for &kind in kinds {
            let Some(script) = self.script(kind) else { continue };
            let path = step.dir.join(kind.name());
            files::write_private(&path, script.as_bytes())?;
            let mut argv = interpreter(script);
            argv.push(path.display().to_string());
            let title = format!("`{}`", kind.name());
            let (is_needed_check, is_run) = (kind == ScriptKind::Needed, kind == ScriptKind::Run);
            programs.push(Program { is_needed_check, is_run, ..Program::new(&title, argv) });
        }
        ensure!(!programs.is_empty(), "the journal names a script that its Rollout lacks");

        let env = self.environment(context, &work_dir);
        let on_timeout = match kinds {
            // It changes nothing, so it is always safe to kill.
            [ScriptKind::Needed] => OnTimeout::Kill,
            _ => self.package.on_timeout.unwrap_or_default(),
        };
        let timeout = self.package.timeout();
        Ok(Orders { programs, env, work_dir, timeout, on_timeout, error: None })
    }

    /// The program that gives a job back the package's files, unless a stage has already worked on
    /// them. A NodeWright package has other rules, which its own stages apply.
    fn restore(&self, context: &Context, local: &LocalState, job: &Job) -> Option<Program> {
        let dialect = local.content(self.content)?.dialect;
        if dialect != Dialect::Own || job.has_completed_stage_of(&self.package.name) {
            return None;
        }
        let folder = store::content_folder(&context.state_dir, self.content?).display().to_string();
        let argv = [OWN_PROGRAM, "restore-package", &folder, &job.revision.0.to_string()]
            .map(String::from);
        Some(Program::new("the restore of the package's files", argv.into()))
    }

    fn script(&self, kind: ScriptKind) -> Option<&Script> {
        let stage = self.package.stages.get(self.stage);
        match kind {
            ScriptKind::Needed => self.package.needed.as_ref(),
            ScriptKind::Run => stage?.run.as_ref(),
            ScriptKind::Check => stage?.check.as_ref(),
        }
    }

    /// The package's own `env`, and the `NODEKEEPER_` variables.
    fn environment(&self, context: &Context, work_dir: &Path) -> BTreeMap<String, String> {
        let package = &self.package;
        let mut env: BTreeMap<_, _> =
            package.env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let mut set = |name, value| env.insert(format!("NODEKEEPER_{name}"), value);
        set("NODE", context.node_name.clone());
        set("ROLLOUT", self.rollout.to_string());
        set("PACKAGE", package.name.to_string());
        set("VERSION", package.version.to_string());
        set("PREVIOUS_VERSION", self.previous_version.map(Version::to_string).unwrap_or_default());
        set("STAGE", self.stage.to_string());
        set("ATTEMPT", self.attempt.to_string());
        set("CONFIG_DIR", self.config_dir.display().to_string());
        set("WORK_DIR", work_dir.display().to_string());
        if let Some(id) = self.content {
            let package_dir =
                store::content_folder(&context.state_dir, id).join(package_files::FILES);
            set("PACKAGE_DIR", package_dir.display().to_string());
        }
        env
    }
}
