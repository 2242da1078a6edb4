//! The self-test, against a stand-in for `libcuda`.

mod built_in;
mod cluster;
mod commands;
mod jobs;
mod record;
mod slurm;

use std::time::Duration;

use rig::{Finished, Machine, gpu_address, package, rollout, wait_until};
use serde_json::{Value, json};

/// Long enough for an agent and a controller to make a move that they must not make.
const A_WHILE: Duration = Duration::from_secs(2);

fn slow() -> Value {
    json!({"speed": {"hostToGpu": 0.5}})
}

fn hangs() -> Value {
    json!({"calls": {"cuMemcpyDtoHAsync_v2": "hang"}})
}

fn break_cuda(machine: &Machine) {
    machine.set_cuda(json!({"calls": {"cuInit": {"fail": 803}}}));
}

/// Runs `agent selftest`, which must exit with `code`, and returns its report.
#[track_caller]
fn self_test(machine: &Machine, code: i32) -> Value {
    machine.run("selftest -o json").exited(code).json()
}

/// Each test that did not pass, as `NAME RESULT GPU`, with the GPU's index.
fn problems(report: &Value) -> Vec<String> {
    let tests = report["tests"].as_array().unwrap().iter();
    let words = |test: &Value| {
        let index = (0..8).find(|index| test["device"] == gpu_address(*index));
        let (name, result) = (test["name"].as_str().unwrap(), test["result"].as_str().unwrap());
        format!("{name} {result}{}", index.map(|index| format!(" {index}")).unwrap_or_default())
    };
    tests.filter(|test| test["result"] != "passed").map(words).collect()
}

fn set_processes(machine: &Machine, index: usize, processes: u32) {
    machine.patch_gpu(index, json!({"values": {"processes": processes}}));
}

/// Returns the id of the process that hangs.
#[track_caller]
fn await_hang(machine: &Machine) -> u32 {
    wait_until("CUDA to hang", || !machine.read("cuda.json.hung").is_empty());
    machine.pid("cuda.json.hung")
}

#[track_caller]
fn await_result(machine: &Machine, result: &str) {
    machine.await_status(json!({"maintenance": {"selfTest": {"result": result}}}));
}

fn is_quarantined(machine: &Machine) -> bool {
    machine.status()["maintenance"]["quarantine"].is_object()
}

fn driver(version: &str) -> [Value; 1] {
    [package("driver", &["apply"], json!({"version": version}))]
}

#[track_caller]
fn apply_with_self_test(machine: &Machine, version: &str) -> Finished {
    let mut rollout = rollout("r", &driver(version));
    rollout["spec"]["selfTest"] = true.into();
    machine.write("rollout.yaml", rollout.to_string());
    machine.run("apply -f rollout.yaml")
}
