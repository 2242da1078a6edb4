//! The small process that runs a step, keeps its output and records the result.

use std::os::fd::AsFd;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use nix::unistd;
use nodekeeper_core::job::journal::{Fault, Reason};
use nodekeeper_core::job::observation::Discovery;

use super::orders::{Orders, Program};
use super::runner::{self, OnStop, Runner};
use super::{MARKER, Step, output};
use crate::host;

/// One that is stuck in the kernel must not hold back the result for ever.
const ORPHAN_LOOKS: u32 = 50;

/// Standard input is the step's lock.
pub fn main(dir: &Path) -> anyhow::Result<()> {
    let step = Step { dir: dir.to_owned() };
    // A session of its own keeps the daemon's terminal, and signals to its group, away.
    unistd::setsid()?;
    nix::sys::prctl::set_name(c"agent-step")?;
    // A child has this copy until its `exec`, and only from then on the marker that it is known by.
    let _lock = io::stdin().as_fd().try_clone_to_owned()?;
    let (mut runner, mut output) = (Runner::new(OnStop::End)?, output::Writer::new(dir));
    let orders: Orders = step.read("orders.json").context("its orders cannot be read")?;
    unistd::write(io::stdin(), format!("{}\n", std::process::id()).as_bytes())?;
    drop(fs::remove_file(dir.join("orders.json")));

    let result = match &orders.refusal {
        Some(refusal) => Err(Fault::new(Reason::Exit, refusal)),
        None => orders
            .programs
            .iter()
            .try_for_each(|program| run(program, &orders, &step, &mut runner, &mut output)),
    };
    // A fetch that never began has not removed it, and it holds a password.
    drop(fs::remove_file(dir.join("request.json")));
    if result.is_err() {
        // Programs such as `timeout` leave the step's process group, and would overlap its rerun.
        for _ in (0..ORPHAN_LOOKS).take_while(|_| step.kill_orphans()) {
            sleep(Duration::from_millis(20));
        }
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

fn run(
    program: &Program,
    orders: &Orders,
    step: &Step,
    runner: &mut Runner,
    output: &mut output::Writer,
) -> Result<(), Fault> {
    let Program { title, argv, is_question } = program;
    let (executable, arguments) = argv.split_first().map_or(("", &[][..]), |(it, rest)| (it, rest));
    let mut command = host::command(executable);
    command.args(arguments).envs(&orders.env).current_dir(&orders.work_dir).env(MARKER, &step.dir);
    // By this name it can be run from the host, even if it came in an image.
    command.env("NODEKEEPER_AGENT", format!("/proc/{}/exe", std::process::id()));
    let status =
        runner.run(command, title, orders.timeout.get(), &mut |bytes| output.write(bytes))?;
    if let Some(code @ (0 | 1)) = status.code().filter(|_| *is_question) {
        let unwritten =
            |error| Fault::new(Reason::Exit, format!("its answer cannot be written: {error}"));
        return step.write("found.json", &Discovery::Needed(code == 0)).map_err(unwritten);
    }
    runner::judge(title, status)
        .map_err(|fault| Fault { detail: step.read("cause").unwrap_or(fault.detail), ..fault })
}
