//! Nodes that are kept out of service until they are released.

mod alone;
mod bad_gpu;
mod cluster;
mod slurm;

use std::time::Duration;

use rig::{Machine, package, wait_until};
use serde_json::{Value, json};

use crate::bare_metal::reboots;

/// Long enough for an agent and a controller to make a move that they must not make.
const A_WHILE: Duration = Duration::from_secs(2);

fn applies(name: &str) -> [Value; 1] {
    [package(name, &["apply"], json!({}))]
}

fn enable_repair(machine: &Machine, max_repairs: u32) {
    machine.configure(json!({"repair": {"enabled": true, "maxRepairs": max_repairs}}));
}

/// Logs a fault that no repair cures, so that a node with repair enabled needs an operator.
fn break_for_good(machine: &Machine) {
    machine.log_xid(0, 54);
}

fn quarantine_of(machine: &Machine) -> Value {
    machine.status()["maintenance"]["quarantine"].take()
}

#[track_caller]
fn await_quarantine(machine: &Machine, source: &str) {
    machine.await_status(json!({"maintenance": {"quarantine": {"source": source}}}));
}

#[track_caller]
fn await_release(machine: &Machine) {
    wait_until("the release", || quarantine_of(machine).is_null());
}
