//! The second version of the state folder, and a snapshot from the same node.
//!
//! The node has failed a self-test and quarantined itself. It is on hold, and in the middle of the
//! reboot of a job that has a secret and a fetched package, and that ends with a self-test.

use std::fs;

use nix::sys::signal::Signal;
use rig::{Machine, assert_has, assert_mentions, gpu_address, rollout, wait_until};
use serde_json::json;

use super::fixture;
use crate::secrets::{TOKEN, USE_TOKEN};

const FOLDER: &str = "state-v2";
const SNAPSHOT: &str = "snapshot-v1.json";

fn node() -> Machine {
    let machine = Machine::with_gpus(3);
    machine.write("token", TOKEN);
    machine
}

#[test]
#[ignore = "records a fixture under target/fixtures"]
fn record() {
    let machine = node();
    let daemon = machine.daemon();
    machine.set_cuda_gpu(1, json!({"speed": {"hostToGpu": 0.5}}));
    machine.run("selftest").exited(1);
    machine.await_status(json!({"maintenance": {"quarantine": {"source": "automatic"}}}));

    let stages = json!({"apply": {"run": "echo built"}, "postInterrupt": {"run": USE_TOKEN}});
    let manifest = json!({"onTimeout": "wait", "interrupt": {"type": "reboot"}, "stages": stages});
    machine.write("driver/package.yaml", manifest.to_string());
    let package = json!({
        "name": "driver",
        "version": "580",
        "source": {"path": machine.path("driver")},
        "secretEnv": {"TOKEN": {"file": machine.path("token")}},
    });
    let mut rollout = rollout("driver", &[package]);
    rollout["spec"]["includeQuarantined"] = true.into();
    rollout["spec"]["selfTest"] = true.into();
    machine.write("rollout.yaml", rollout.to_string());
    machine.run("apply -f rollout.yaml --allow-interrupt --no-wait --reason slow-gpu").exited(0);
    wait_until("the reboot command", || machine.reboots() == 1 && machine.supervisors().is_empty());
    machine.run("hold --until 2100-01-01 --reason demo").exited(0);
    let snapshot = machine.run("snapshot").exited(0).stdout;
    daemon.end_with(Signal::SIGTERM);

    let folder = fixture::new_recording(FOLDER);
    fixture::save_state(&machine, &folder);
    fs::write(folder.with_file_name(SNAPSHOT), fixture::portable(&machine, &snapshot)).unwrap();
}

#[test]
fn it_opens_whole_and_its_job_ends() {
    let machine = node();
    fixture::load_state(&machine, &fixture::path(FOLDER));
    let failure = json!({"name": "host_to_gpu", "device": gpu_address(1), "value": 32.0});
    let view = json!({
        "holdsSlot": true,
        "hold": {"reason": "demo"},
        "quarantine": {"source": "automatic"},
        "selfTest": {"result": "failed", "tests": [failure]},
        "packages": [{"name": "driver", "version": "580", "stage": "interrupt"}],
    });
    assert_has(&machine.status(), json!({"maintenance": view}));
    assert_eq!(
        machine.summary(),
        [format!("selftest.host_to_gpu fatal inspect {}", gpu_address(1))]
    );
    let fault = json!({"check": "selftest.host_to_gpu", "device": gpu_address(1)});
    assert_has(&machine.run("faults -o json").json(), json!({"faults": [fault]}));
    let history = machine.history();
    assert_has(&history, json!([{"changes": [{"package": "driver", "to": "580"}]}]));
    assert_mentions(&history.to_string(), &["slow-gpu"]);
    assert_mentions(&machine.run("logs").stdout, &["built"]);

    let _daemon = machine.daemon();
    machine.await_package(json!({"name": "driver", "stage": "verify", "state": "complete"}));
    assert_eq!((machine.trace(), machine.cuda_starts()), (vec![TOKEN.to_owned()], 1));
    wait_until("the release", || machine.status()["maintenance"]["quarantine"].is_null());
    machine.await_status(json!({"health": {"verdict": "ready"}}));
}

#[test]
fn its_snapshot_keeps_the_failed_self_test() {
    let machine = Machine::new();
    machine.write("snapshot.json", fs::read(fixture::path(SNAPSHOT)).unwrap());
    let health = machine.run("check --from snapshot.json -o json").exited(1).json();
    let finding = json!({"check": "selftest.host_to_gpu", "device": gpu_address(1)});
    assert_has(&health, json!({"verdict": "not_ready", "findings": [finding]}));
    assert_eq!(health["gpus"].as_array().unwrap().len(), 3);
}
