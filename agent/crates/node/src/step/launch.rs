//! Starts a supervisor, and tells the engine when it has ended.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{io, thread};

use anyhow::Context as _;
use nix::unistd::geteuid;
use nodekeeper_core::job::journal::{Fault, LocalState, Reason};
use nodekeeper_core::job::observation::Observation;
use nodekeeper_core::model::names::Name;

use super::orders::{self, Context, Orders};
use super::{Label, Step, VERSION};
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
            version: VERSION,
            step: id,
            rollout: job.rollout.clone(),
            revision: job.revision,
            packages: task.packages.clone(),
            stage: task.stage,
        };
        Self::write(step, |step| {
            step.write("label.json", &label)?;
            orders::stage(context, local, (job, task), step)
        })
    }

    pub fn for_drift(
        context: &Context,
        local: &LocalState,
        package: &Name,
    ) -> anyhow::Result<Self> {
        Self::write(Step::of_drift(&context.state_dir), |step| {
            orders::drift(context, local, package, step)
        })
    }

    fn write(
        step: Step,
        orders: impl FnOnce(&Step) -> anyhow::Result<Orders>,
    ) -> anyhow::Result<Self> {
        let write_files = || {
            files::renew_private_folder(&step.dir)?;
            step.write("orders.json", &orders(&step)?)?;
            let lock = files::private().write(true).open(step.lock_file())?;
            lock.lock()?;
            anyhow::Ok(lock)
        };
        let lock = write_files().with_context(|| format!("cannot write {}", step.dir.display()))?;
        Ok(Self { step, lock })
    }

    /// `ended` is called, on another thread, once the supervisor is gone.
    pub fn launch(self, host: &Host, ended: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let Self { step, lock } = self;
        let mut command = supervisor_command(host);
        command.arg("supervise").arg(&step.dir);
        // The child inherits the lock, so at no moment is it alive and the lock free. We keep our
        // own copy until it has ended, so that nobody looks before a failed start is on record.
        command.stdin(lock.try_clone()?).stdout(Stdio::null()).stderr(Stdio::piped());
        let started = command.spawn();
        drop(command);
        let wait = move || {
            let cause = match started.and_then(Child::wait_with_output) {
                // Killed, like anything else in the way of a shutdown.
                Ok(output) if output.status.code().is_none() => None,
                Ok(output) => Some(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
                Err(error) => Some(error.to_string()),
            };
            if step.supervisor().is_none() {
                let fault = match cause {
                    Some(cause) => {
                        Fault::new(Reason::Exit, format!("the step did not start: {cause}"))
                    }
                    None => Fault::new(Reason::Killed, "the step was killed as it started"),
                };
                drop(step.write_result(Err(fault)));
            }
            drop(lock);
            ended();
        };
        thread::Builder::new().name("step".into()).spawn(wait).map(drop)
    }
}

/// Under systemd, a scope takes the supervisor out of the daemon's own control group, which
/// systemd or the kubelet empties when the daemon stops.
fn supervisor_command(host: &Host) -> Command {
    let by_pid = format!("/proc/{}/exe", std::process::id());
    if host.is_real() && host.runs_systemd() && geteuid().is_root() {
        let mut command = host.command("systemd-run");
        command.args([
            "--scope",
            "--quiet",
            "--collect",
            "--description=nodekeeper step",
            "--",
            &by_pid,
        ]);
        command
    } else {
        let mut command =
            host.command(if host.root == Path::new("/") { host::OWN_PROGRAM } else { &by_pid });
        command.arg0("agent");
        command
    }
}

impl Step {
    /// Like [`Prepared::launch`], for a step that an earlier daemon started.
    pub fn adopt(&self, ended: impl FnOnce() + Send + 'static) -> io::Result<()> {
        if self.observe()? != Observation::Running {
            return Ok(());
        }
        let lock = File::open(self.lock_file())?;
        let wait = move || {
            drop(lock.lock_shared());
            ended();
        };
        thread::Builder::new().name("step".into()).spawn(wait).map(drop)
    }
}
