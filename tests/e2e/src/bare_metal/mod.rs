//! Hosts with no kubelet: Slurm, FleetLock, and a NodeState that stands in for a Node.

mod enrolled;
mod fleet_lock;
mod slurm;
mod slurm_calls;
mod slurm_cap;
mod slurm_power;
mod slurm_prolog;
mod slurm_return;

use std::process::Command;

use rig::{Finished, Machine, Process, Slurm, package};
use serde_json::{Value, json};

pub const IN_SERVICE: &[&str] = &["State=IDLE "];

fn node(slurm: &Slurm) -> Machine {
    let machine = Machine::with_gpus(2);
    slurm.attach(&machine);
    machine.configure(json!({"health": {"interval": "300ms"}}));
    machine
}

/// Adds a custom check that fails while the file `fault` is not empty, with its text as the
/// message.
pub fn add_switchable_fault(machine: &Machine) {
    let script = r#"! grep . "$MACHINE/fault""#;
    machine.write("fault", "");
    let check = json!({"name": "site", "command": ["sh", "-c", script], "interval": "200ms"});
    machine.configure(json!({"health": {"custom": [check]}}));
}

/// `agent slurm-check` as slurmd would run it before a job.
fn prolog(machine: &Machine) -> Command {
    let mut command = machine.agent("slurm-check");
    command.env("SLURM_SCRIPT_CONTEXT", "prolog_slurmd").env_remove("PATH");
    command
}

fn run_prolog(machine: &Machine) -> Finished {
    Process::start(&mut prolog(machine)).finish()
}

pub fn reboots() -> [Value; 1] {
    [package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}))]
}
