//! Starts a supervisor, and tells the engine when it has ended.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::{io, thread};

use anyhow::Context as _;
use nix::unistd::geteuid;
use nodekeeper_core::job::journal::{Failure, FailureReason, LocalState};
use nodekeeper_core::model::names::Name;

use super::folder::{FORMAT_VERSION, LABEL, Label, ORDERS, Step};
use super::orders::Orders;
use super::prepare;
use super::secrets::Secrets;
use crate::context::Context;
use crate::host::{self, Host, files};

/// A step with all of its files written, so that a full disk shows before anything is recorded.
pub struct Prepared {
    step: Step,
    lock: File,
}

impl Prepared {
    /// Prepares the step for the current task.
    pub fn new(context: &Context, local: &LocalState) -> anyhow::Result<Self> {
        let job = local.journal.job.as_ref().context("there is no job")?;
        let task = job.current().context("the job has no task left")?;
        let id = local.journal.next_step();
        let step = Step::new(&context.state_dir, id);
        let label = Label {
            version: FORMAT_VERSION,
            step: id,
            rollout: job.rollout.clone(),
            revision: job.revision,
            packages: task.packages.clone(),
            stage: task.stage,
        };
        Self::write(step, |step| {
            step.write(LABEL, &label)?;
            prepare::for_task(context, local, job, task, step)
        })
    }

    /// Prepares the `needed` check of a package that is installed.
    pub fn for_drift(
        context: &Context,
        local: &LocalState,
        package: &Name,
    ) -> anyhow::Result<Self> {
        Self::write(Step::of_drift(&context.state_dir), |step| {
            prepare::for_drift(context, local, package, step)
        })
    }

    fn write(
        step: Step,
        orders: impl FnOnce(&Step) -> anyhow::Result<Orders>,
    ) -> anyhow::Result<Self> {
        let write_files = || {
            files::renew_private_folder(&step.dir)?;
            step.write(ORDERS, &orders(&step)?)?;
            let lock = files::private().write(true).open(step.lock_file())?;
            lock.lock()?;
            anyhow::Ok(lock)
        };
        let lock = write_files().with_context(|| format!("cannot write {}", step.dir.display()))?;
        Ok(Self { step, lock })
    }

    /// Starts the supervisor. `ended` is called, on another thread, once the supervisor is gone.
    pub(crate) fn launch(
        self,
        host: &Host,
        secrets: &Secrets,
        ended: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let Self { step, lock } = self;
        let mut command = supervisor_command(host);
        command.arg("supervise").arg(&step.dir);
        secrets.give_to_supervisor(&mut command);
        // The child inherits the lock, so at no moment is it alive and the lock free. The daemon keeps
        // its own copy until the child has ended, so that a failed start is recorded before it is seen.
        command.stdin(lock.try_clone()?).stdout(Stdio::null()).stderr(Stdio::piped());
        let started = command.spawn();
        // The command holds a third copy of the lock.
        drop(command);
        let wait = move || {
            let exit = started.and_then(Child::wait_with_output);
            if step.supervisor().is_none() {
                drop(step.write_result(Err(start_failure(exit))));
            }
            drop(lock);
            ended();
        };
        thread::Builder::new().name("step".into()).spawn(wait).map(drop)
    }
}

/// Says why a supervisor ended before it wrote its process id.
fn start_failure(exit: io::Result<Output>) -> Failure {
    let cause = match exit {
        // A shutdown kills every process, and that must not count as a failed attempt.
        Ok(output) if output.status.code().is_none() => {
            return Failure::new(FailureReason::Killed, "the step was killed as it started");
        }
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Failure::new(FailureReason::Exit, format!("the step did not start: {cause}"))
}

/// The command that runs this program on the host.
///
/// Under systemd, a scope takes the supervisor out of the daemon's own control group, which systemd
/// or the kubelet empties when the daemon stops.
fn supervisor_command(host: &Host) -> Command {
    let program_by_pid = host::own_program_by_pid();
    if host.is_real() && host.runs_systemd() && geteuid().is_root() {
        let mut command = host.command("systemd-run");
        command.args(["--scope", "--quiet", "--collect", "--description=nodekeeper step", "--"]);
        command.arg(program_by_pid);
        return command;
    }
    let program = if host.root == Path::new("/") { host::OWN_PROGRAM } else { &program_by_pid };
    let mut command = host.command(program);
    command.arg0("agent");
    command
}
