//! Turns a task into the exact programs that a supervisor runs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

use super::Step;
use crate::document::Period;
use crate::host::{Argv, Host, files};
use crate::maintenance::Settings;
use crate::maintenance::journal::{Books, Job, Task, Work};
use crate::package::{Name, Script};

/// What every step on this node has in common.
pub struct Context {
    pub node_name: String,
    pub state_dir: PathBuf,
    pub host: Host,
    pub settings: Settings,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Orders {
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
pub(super) struct Program {
    /// What messages call it.
    pub title: String,
    pub argv: Vec<String>,
}

/// Writes the files that the task's programs need, and returns the orders.
pub(super) fn stage(
    context: &Context,
    books: &Books,
    (job, task): (&Job, &Task),
    step: &Step,
) -> anyhow::Result<Orders> {
    let settings = &context.settings;
    let command = |title: &str, argv: &Argv, arguments: Vec<String>, timeout| Orders {
        programs: vec![Program {
            title: title.into(),
            argv: [argv.words().to_vec(), arguments].concat(),
        }],
        env: BTreeMap::new(),
        work_dir: "/".into(),
        timeout,
        refusal: (Settings::is_built_in(argv) && !context.host.is_real())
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
        Work::Script { .. } | Work::Verify => scripts(context, books, job, task, step)?,
    })
}

fn scripts(
    context: &Context,
    books: &Books,
    job: &Job,
    task: &Task,
    step: &Step,
) -> anyhow::Result<Orders> {
    let find = || {
        let target = job.targets.iter().find(|it| task.packages.contains(&it.name))?;
        let package = books.package(target.revision, &target.name)?;
        Some((target, package, package.stages.get(task.stage)?))
    };
    let (target, package, scripts) =
        find().context("the journal names a script that its Rollout lacks")?;

    let folder = package_folder(&context.state_dir, &package.name);
    let (config_dir, work_dir) = (folder.join("config"), folder.join("work"));
    files::make_private_folder(&work_dir)?;
    files::renew_private_folder(&config_dir)?;
    for (name, contents) in &package.config {
        files::write_private(&config_dir.join(&**name), contents.as_bytes())?;
    }

    let mut programs = Vec::new();
    let run = scripts.run.as_ref().filter(|_| !task.recheck);
    for (title, script) in [("run", run), ("check", scripts.check.as_ref())] {
        let Some(script) = script else { continue };
        let path = step.dir.join(title);
        files::write_private(&path, script.as_bytes())?;
        let argv = interpreter(script).into_iter().chain([path.display().to_string()]).collect();
        programs.push(Program { title: format!("`{title}`"), argv });
    }

    let ours = [
        ("NODE", context.node_name.clone()),
        ("ROLLOUT", job.rollout.to_string()),
        ("PACKAGE", target.name.to_string()),
        ("VERSION", target.version.to_string()),
        ("PREVIOUS_VERSION", target.previous.as_deref().unwrap_or_default().to_owned()),
        ("STAGE", task.stage.to_string()),
        ("ATTEMPT", task.tries.saturating_add(1).to_string()),
        ("CONFIG_DIR", config_dir.display().to_string()),
        ("WORK_DIR", work_dir.display().to_string()),
    ];
    let env = (package.env.iter().map(|(name, value)| (name.to_string(), value.to_string())))
        .chain(ours.map(|(name, value)| (format!("NODEKEEPER_{name}"), value)))
        .collect();
    Ok(Orders { programs, env, work_dir, timeout: package.timeout, refusal: None })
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
