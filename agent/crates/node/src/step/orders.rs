//! Turns a task into the exact programs that a supervisor runs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use nodekeeper_core::job::journal::{Job, LocalState, StepId, Task, Work};
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::model::names::{Name, Script, Version};
use nodekeeper_core::model::package::{Package, Stage};
use nodekeeper_core::model::period::Period;
use serde::{Deserialize, Serialize};

use super::Step;
use crate::host::{Host, OWN_PROGRAM, files};
use crate::{fetch, store};

const NEEDED: &str = "needed";

/// What every step on this node has in common.
pub struct Context {
    pub node_name: String,
    pub state_dir: PathBuf,
    pub host: Host,
    pub settings: MaintenanceSettings,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Orders {
    /// Run in turn, until one fails.
    pub programs: Vec<Program>,
    pub env: BTreeMap<String, String>,
    pub work_dir: PathBuf,
    /// For each program.
    pub timeout: Period,
    /// Why the step must fail without running anything.
    pub refusal: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Program {
    /// What messages call it.
    pub title: String,
    pub argv: Vec<String>,
    /// Exit codes 0 and 1 are its answers.
    #[serde(default)]
    pub is_question: bool,
}

/// Writes the files that the task's programs need, and returns the orders.
pub fn stage(
    context: &Context,
    local: &LocalState,
    (job, task): (&Job, &Task),
    step: &Step,
) -> anyhow::Result<Orders> {
    let settings = &context.settings;
    let command = |title: &str, argv: &Argv, arguments: Vec<String>, timeout| Orders {
        programs: vec![Program {
            title: title.into(),
            argv: [argv.words().to_vec(), arguments].concat(),
            is_question: false,
        }],
        env: BTreeMap::new(),
        work_dir: "/".into(),
        timeout,
        refusal: (MaintenanceSettings::is_built_in(argv) && !context.host.is_real())
            .then(|| format!("refusing to run {title}: `host.procfs` is not a real procfs")),
    };
    Ok(match &task.work {
        Work::Reboot => {
            let timeout = settings.reboot_retry_after.max(Period::minutes(1));
            command("the reboot command", &settings.reboot_command, Vec::new(), timeout)
        }
        Work::Restart { services, timeout } => {
            let names = services.iter().map(ToString::to_string).collect();
            command("the service command", &settings.service_command, names, *timeout)
        }
        Work::Fetch | Work::Needed | Work::Script { .. } | Work::Verify => {
            let subject = Subject::of_task(local, job, task)
                .context("the journal names a package that its Rollout lacks")?;
            if task.work == Work::Fetch {
                return fetch(context, &subject.package, local.journal.next_step(), step);
            }
            let config_dir =
                package_folder(&context.state_dir, &subject.package.name).join("config");
            let stage = subject.package.stages.get(task.stage).cloned().unwrap_or_default();
            let scripts = match task.work {
                Work::Needed => vec![(NEEDED, subject.package.needed.as_ref())],
                _ => vec![
                    ("run", stage.run.as_ref().filter(|_| !task.recheck)),
                    ("check", stage.check.as_ref()),
                ],
            };
            subject.orders(context, &scripts, &config_dir, step)?
        }
    })
}

/// The same for the `needed` check of a package that is installed.
pub fn drift(
    context: &Context,
    local: &LocalState,
    name: &Name,
    step: &Step,
) -> anyhow::Result<Orders> {
    let (installed, package) = local
        .journal
        .installed
        .get(name)
        .zip(local.installed_package(name))
        .context("it is not installed")?;
    let (rollout, content) = (&installed.rollout, installed.content);
    let subject =
        Subject { package, rollout, previous: None, content, stage: Stage::Prepare, attempt: 1 };
    subject.orders(
        context,
        &[(NEEDED, subject.package.needed.as_ref())],
        &step.dir.join("config"),
        step,
    )
}

fn fetch(context: &Context, package: &Package, id: StepId, step: &Step) -> anyhow::Result<Orders> {
    let into = store::content_folder(&context.state_dir, id);
    let request = fetch::Request::new(package, into, &context.settings.sources);
    request.iter().try_for_each(|it| step.write("request.json", it))?;
    let argv = [OWN_PROGRAM.into(), "fetch".into()].into();
    Ok(Orders {
        programs: vec![Program { title: "the fetch".into(), argv, is_question: false }],
        env: BTreeMap::new(),
        work_dir: "/".into(),
        timeout: package.timeout(),
        refusal: request.err().map(|error| format!("{error:#}")),
    })
}

/// What a script is told about why it runs.
struct Subject<'a> {
    package: Package,
    rollout: &'a Name,
    previous: Option<&'a Version>,
    content: Option<StepId>,
    stage: Stage,
    attempt: u32,
}

impl<'a> Subject<'a> {
    fn of_task(local: &LocalState, job: &'a Job, task: &Task) -> Option<Self> {
        let target = job.targets.iter().find(|it| task.packages.contains(&it.name))?;
        let mut package =
            local.package(target.revision, &target.name)?.filled(local.content(target.content));
        // A removal is of the version that is there, whichever its Rollout names.
        package.version = target.version.clone();
        Some(Self {
            package,
            rollout: &job.rollout,
            previous: target.previous.as_ref(),
            content: target.content,
            stage: task.stage,
            attempt: task.tries.saturating_add(1),
        })
    }

    fn orders(
        &self,
        context: &Context,
        scripts: &[(&str, Option<&Script>)],
        config_dir: &Path,
        step: &Step,
    ) -> anyhow::Result<Orders> {
        let package = &self.package;
        let work_dir = package_folder(&context.state_dir, &package.name).join("work");
        files::make_private_folder(&work_dir)?;
        files::renew_private_folder(config_dir)?;
        for (name, contents) in &package.config {
            files::write_private(&config_dir.join(&**name), contents.as_bytes())?;
        }

        let mut programs = Vec::new();
        for (title, script) in
            scripts.iter().filter_map(|(title, script)| Some((*title, (*script)?)))
        {
            let path = step.dir.join(title);
            files::write_private(&path, script.as_bytes())?;
            let argv =
                interpreter(script).into_iter().chain([path.display().to_string()]).collect();
            programs.push(Program {
                title: format!("`{title}`"),
                argv,
                is_question: title == NEEDED,
            });
        }
        anyhow::ensure!(!programs.is_empty(), "the journal names a script that its Rollout lacks");

        let payload =
            self.content.map(|id| store::content_folder(&context.state_dir, id).join(fetch::FILES));
        let ours = [
            ("NODE", context.node_name.clone()),
            ("ROLLOUT", self.rollout.to_string()),
            ("PACKAGE", package.name.to_string()),
            ("VERSION", package.version.to_string()),
            ("PREVIOUS_VERSION", self.previous.map(ToString::to_string).unwrap_or_default()),
            ("STAGE", self.stage.to_string()),
            ("ATTEMPT", self.attempt.to_string()),
            ("CONFIG_DIR", config_dir.display().to_string()),
            ("WORK_DIR", work_dir.display().to_string()),
        ];
        let ours =
            ours.into_iter().chain(payload.map(|it| ("PACKAGE_DIR", it.display().to_string())));
        let env = (package.env.iter().map(|(name, value)| (name.to_string(), value.to_string())))
            .chain(ours.map(|(name, value)| (format!("NODEKEEPER_{name}"), value)))
            .collect();
        Ok(Orders { programs, env, work_dir, timeout: package.timeout(), refusal: None })
    }
}

/// We read `#!` ourselves, as the kernel would, since the state folder may be mounted `noexec`.
fn interpreter(script: &Script) -> Vec<String> {
    match script.lines().next().and_then(|line| line.strip_prefix("#!")) {
        Some(line) => line.trim().splitn(2, [' ', '\t']).map(|word| word.trim().into()).collect(),
        // Without -e, only the last command of a script could fail it.
        None => vec!["/bin/sh".into(), "-e".into()],
    }
}

fn package_folder(state_dir: &Path, package: &Name) -> PathBuf {
    state_dir.join("packages").join(&**package)
}

pub fn remove_package_folder(state_dir: &Path, package: &Name) {
    drop(fs::remove_dir_all(package_folder(state_dir, package)));
}
