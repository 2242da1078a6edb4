//! The small process that runs a step, keeps its output and records the result.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitStatus;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Context;
use nix::unistd;
use nodekeeper_core::job::journal::{Failure, FailureReason};
use nodekeeper_core::job::mask::Masker;
use nodekeeper_core::job::observation::Discovery;
use nodekeeper_core::model::package::OnTimeout;

use super::folder::{CAUSE, DISCOVERY, FETCH_REQUEST, ORDERS, Step};
use super::orders::{Orders, Program};
use super::orphans::STEP_DIR_VARIABLE;
use super::output::Writer;
use super::runner::{self, OnStop, Runner};
use super::secrets::Secrets;
use crate::host;

/// Killing orphans is bounded, since one that is stuck in the kernel would hold back the result for ever.
const KILL_ATTEMPTS: u32 = 50;
const KILL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs the step in `dir`. Standard input must be the step's lock file, already locked.
pub fn main(dir: &Path) -> anyhow::Result<()> {
    let step = Step::at(dir.to_owned());
    // A session of its own keeps the daemon's terminal, and signals to its group, away.
    unistd::setsid()?;
    nix::sys::prctl::set_name(c"agent-step")?;
    // A child can be recognised by its environment only after its `exec`. Until then it inherits this
    // copy of the lock, so the step counts as running even if the supervisor is killed.
    let _lock = io::stdin().as_fd().try_clone_to_owned()?;
    let mut runner = Runner::new(OnStop::Terminate)?;
    let orders: Orders = step.read(ORDERS).context("the step's orders.json cannot be read")?;
    unistd::write(io::stdin(), format!("{}\n", std::process::id()).as_bytes())?;
    drop(step.remove(ORDERS));

    let result =
        run_all(&orders, &step, &mut runner).map_err(|failure| step.explain_timeout(failure));
    // A fetch that never began has not removed its request, which may hold a password.
    drop(step.remove(FETCH_REQUEST));
    if result.is_err() {
        kill_orphans(&step);
    }
    // If the step filled the disk, its result is worth waiting for.
    while let Err(error) = step.write_result(result.clone()) {
        if error.kind() == io::ErrorKind::NotFound || runner.is_stopping() {
            return Err(error.into());
        }
        sleep(Duration::from_secs(1));
    }
    Ok(())
}

fn run_all(orders: &Orders, step: &Step, runner: &mut Runner) -> Result<(), Failure> {
    if let Some(error) = &orders.error {
        return Err(Failure::new(FailureReason::Exit, error));
    }
    let secrets = Secrets::received();
    let masker =
        secrets.masker().map_err(|error| Failure::new(FailureReason::Exit, error.to_string()))?;
    let output = Writer::new(&step.dir);
    let mut supervision = Supervision { orders, step, runner, secrets, masker, output };
    for program in &orders.programs {
        match supervision.run(program) {
            Err(failure) if program.may_fail && failure.reason == FailureReason::Exit => {
                let note = format!("{}; going on without it\n", failure.detail);
                supervision.output.write(note.as_bytes());
            }
            result => result?,
        }
    }
    Ok(())
}

/// What the programs of one step share.
struct Supervision<'a> {
    orders: &'a Orders,
    step: &'a Step,
    runner: &'a mut Runner,
    secrets: Secrets,
    masker: Masker,
    output: Writer,
}

impl Supervision<'_> {
    fn run(&mut self, program: &Program) -> Result<(), Failure> {
        let title = &program.title;
        let status = self.run_to_end(program)?;
        if program.is_needed_check
            && let Some(code @ (0 | 1)) = status.code()
        {
            return self.step.write(DISCOVERY, &Discovery::Needed(code == 0)).map_err(|error| {
                Failure::new(
                    FailureReason::Exit,
                    format!("the answer of {title} cannot be written: {error}"),
                )
            });
        }
        runner::check_status(title, status).map_err(|failure| {
            match self.step.read::<String>(CAUSE) {
                // Anyone may read the journal, which this goes to.
                Some(cause) => Failure { detail: self.masker.text(&cause), ..failure },
                None if program.is_run && failure.reason == FailureReason::Exit => {
                    Failure { exit_code: status.code(), ..failure }
                }
                None => failure,
            }
        })
    }

    /// Nothing that the program prints is stored before it has been masked.
    fn run_to_end(&mut self, program: &Program) -> Result<ExitStatus, Failure> {
        let Self { orders, step, runner, secrets, masker, output } = self;
        let mut command = host::command(program.argv.first().map_or("", String::as_str));
        command.args(program.argv.iter().skip(1)).envs(&orders.env).current_dir(&orders.work_dir);
        secrets.give_to_program(&mut command);
        command.env(STEP_DIR_VARIABLE, &step.dir);
        // By this path a script on the host can run the agent, even if the agent came in an image.
        command.env("NODEKEEPER_AGENT", host::own_program_by_pid());
        let timeout = match orders.on_timeout {
            OnTimeout::Kill => orders.timeout.get(),
            OnTimeout::Wait => {
                step.note_deadline(orders.timeout);
                runner::NO_TIMEOUT
            }
        };
        let mut store = |bytes: &[u8]| output.write(&masker.push(bytes));
        let ended = runner.run(command, &program.title, timeout, &mut store);
        output.write(&masker.finish());
        ended
    }
}

/// Programs such as `timeout` leave the step's process group, and would overlap its rerun.
fn kill_orphans(step: &Step) {
    for _ in 0..KILL_ATTEMPTS {
        if !step.kill_orphans() {
            return;
        }
        sleep(KILL_INTERVAL);
    }
}
