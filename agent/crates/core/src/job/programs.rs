//! The programs that a job needs on the host. They are looked for before it asks for a slot, so that
//! a node is not drained for a job that cannot run there.

use super::journal::{Failure, FailureReason, Job, LocalState, Progress, Task, Work};
use super::settings::MaintenanceSettings;
use super::slot_state;
use super::transition::Transition;
use crate::model::argv::Argv;
use crate::model::job_kind::JobKind;
use crate::model::names::Script;

/// What runs a script that has no `#!` line.
pub const SHELL: &str = "/bin/sh";

/// Reads the `#!` line as the kernel would. The kernel cannot be left to do it, since the state folder
/// may be mounted `noexec`.
pub fn interpreter(script: &Script) -> Vec<String> {
    match script.lines().next().and_then(|line| line.strip_prefix("#!")) {
        Some(line) => line.trim().splitn(2, [' ', '\t']).map(|word| word.trim().into()).collect(),
        // Without -e, only the last command of a script could fail it.
        None => vec![SHELL.into(), "-e".into()],
    }
}

struct Requirement {
    /// A path, or a name to look for on `PATH`.
    program: String,
    needed_by: String,
    /// Whether it is part of the operating system, which no package would install.
    is_of_system: bool,
}

/// The transition that fails a job which is about to ask for its slot, and needs a program that the
/// host lacks. A script may install what later tasks need, so after the first script only the
/// system's own programs count.
pub fn check(
    local: &LocalState,
    settings: &MaintenanceSettings,
    is_missing: impl Fn(&str) -> bool,
) -> Option<Transition> {
    let job = local.journal.job.as_ref()?;
    // The controller drains a node for its own request before there is a job.
    let is_rollout = job.kind() == JobKind::Rollout;
    if !is_rollout || job.has_begun() || !slot_state::has_work_for_slot(&local.journal) {
        return None;
    }
    let mut follows_script = false;
    for task in job.tasks.iter().filter(|task| task.progress != Progress::Complete) {
        let mut requirements = requirements(local, job, task, settings).into_iter();
        let missing = requirements
            .find(|needed| (needed.is_of_system || !follows_script) && is_missing(&needed.program));
        if let Some(Requirement { program, needed_by, .. }) = missing {
            let detail = format!("the host has no `{program}`, which {needed_by} needs");
            return Some(Transition::Halt(Failure::new(FailureReason::Exit, detail)));
        }
        follows_script |= matches!(task.work, Work::Script { .. });
    }
    None
}

fn requirements(
    local: &LocalState,
    job: &Job,
    task: &Task,
    settings: &MaintenanceSettings,
) -> Vec<Requirement> {
    let of_command = |command: &Argv, key: &str| {
        vec![Requirement {
            program: command.program().to_owned(),
            needed_by: format!("`maintenance.{key}`"),
            is_of_system: MaintenanceSettings::is_built_in(command),
        }]
    };
    match task.work {
        Work::Reboot => of_command(&settings.reboot_command, "rebootCommand"),
        Work::Restart { .. } => of_command(&settings.service_command, "serviceCommand"),
        Work::Script { .. } => of_stage(local, job, task).unwrap_or_default(),
        Work::Fetch | Work::Needed | Work::Secrets | Work::SelfTest | Work::Verify => Vec::new(),
    }
}

fn of_stage(local: &LocalState, job: &Job, task: &Task) -> Option<Vec<Requirement>> {
    let target = job.target(task.packages.first()?)?;
    let package = local.package_in_job(job, target)?;
    let stage = package.stages.get(task.stage)?;
    let has_own_path = package.env.keys().any(|name| &**name == "PATH");
    // `run` may install what `check` needs.
    let script = stage.run.as_ref().or(stage.check.as_ref())?;
    let programs = programs_of(&interpreter(script)).into_iter();
    let findable = programs
        .filter(|program| program.starts_with('/') || !(has_own_path || program.contains('/')));
    let requirement = |program: String| Requirement {
        is_of_system: program == SHELL,
        needed_by: format!("the {} stage of {}", task.stage, target.name),
        program,
    };
    Some(findable.map(requirement).collect())
}

/// The interpreter itself, and for `/usr/bin/env NAME` the program that it is to find.
fn programs_of(interpreter: &[String]) -> Vec<String> {
    match interpreter {
        [env, name] if env.ends_with("/env") && !name.starts_with('-') && !name.contains('=') => {
            interpreter.to_vec()
        }
        _ => interpreter.iter().take(1).cloned().collect(),
    }
}
