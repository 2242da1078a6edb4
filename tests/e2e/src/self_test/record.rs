//! What a node remembers of a self-test, and what ends a failure.

use nix::sys::signal::Signal;
use rig::{Machine, assert_has, assert_mentions, assert_stays, gpu_address, http, wait_until};
use serde_json::json;

use super::{
    A_WHILE, await_hang, break_cuda, hangs, is_quarantined, problems, self_test, set_processes,
    slow,
};

const FAILURE: &str = "selftest.host_to_gpu fatal inspect 0000:1b:00.0";

fn failed_node() -> Machine {
    let machine = Machine::with_gpus(3);
    machine.set_cuda_gpu(1, slow());
    self_test(&machine, 1);
    machine
}

#[test]
fn a_failure_outlasts_a_reboot_and_a_test_that_cannot_tell_until_one_passes() {
    let machine = failed_node();
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    assert_eq!(machine.summary(), [FAILURE]);
    machine.power_cycle(machine.daemon());
    let daemon = machine.daemon();
    break_cuda(&machine);
    self_test(&machine, 2);
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    assert_mentions(&machine.run("release").exited(1).stderr, &["32.0 GB/s"]);
    assert_mentions(&http(&daemon, "GET /metrics"), &[r#"self_test{result="unknown"} 1"#]);

    machine.set_cuda(json!({}));
    self_test(&machine, 0);
    wait_until("the release", || !is_quarantined(&machine));
    machine.run("status").exited(0);
    let fault =
        json!({"check": "selftest.host_to_gpu", "device": gpu_address(1), "endedBy": "recovery"});
    assert_has(&machine.run("faults -o json").json(), json!({"faults": [fault]}));
}

#[test]
fn a_lone_gpu_is_judged_by_its_best_pass_and_another_model_starts_afresh() {
    let machine = Machine::with_gpus(1);
    let at_speed = |share: f64, code| {
        machine.set_cuda_gpu(0, json!({"speed": {"withinGpu": share}}));
        self_test(&machine, code)
    };
    assert_mentions(&at_speed(1.0, 0).to_string(), &["no like GPU or earlier pass"]);
    at_speed(0.8, 0);
    let report = at_speed(0.64, 1);
    assert_eq!(problems(&report), ["within_gpu failed 0"]);
    assert_mentions(&report.to_string(), &["64% of the 2048.0 GB/s of earlier self-tests"]);
    machine.patch_gpu(0, json!({"name": "NVIDIA L4"}));
    at_speed(0.1, 0);
}

#[test]
fn an_accepted_gpu_may_stay_as_slow_as_it_is_and_no_slower() {
    let machine = failed_node();
    machine.run(&format!("accept {}", gpu_address(0))).exited(0);
    assert_eq!(machine.summary(), [FAILURE]);
    machine.run(&format!("accept {}", gpu_address(1))).exited(0);
    assert!(machine.summary().is_empty() && !is_quarantined(&machine));
    self_test(&machine, 0);
    machine.set_cuda_gpu(1, json!({"speed": {"hostToGpu": 0.25}}));
    assert_eq!(problems(&self_test(&machine, 1)), ["host_to_gpu failed 1"]);
}

#[test]
fn an_accepted_link_is_judged_by_the_speed_that_it_had() {
    let machine = Machine::with_gpus(4);
    let at_speed = |share: f64, code| {
        machine.set_cuda_gpu(0, json!({"speed": {gpu_address(1): share}}));
        self_test(&machine, code)
    };
    assert_has(&at_speed(0.25, 1), json!({"tests": [{"result": "failed", "value": 128.0}]}));
    machine.run("accept").exited(0);
    at_speed(0.25, 0);
    at_speed(0.1, 1);
    at_speed(1.0, 0);
    at_speed(0.25, 1);
}

#[test]
fn each_pair_is_held_to_its_own_earlier_speed() {
    let machine = Machine::with_gpus(4);
    let [first, second] = [[0, 1], [2, 3]].map(|pair| pair.map(gpu_address));
    machine.set_cuda(json!({"nvlinks": [first, second]}));
    machine.configure(json!({"health": {"ignore": {"devices": second}}}));
    self_test(&machine, 0);
    machine.configure(json!({"health": {"ignore": {"devices": []}}}));
    self_test(&machine, 0);
    machine.set_cuda(json!({"nvlinks": [first]}));
    assert_eq!(problems(&self_test(&machine, 1)), ["gpu_to_gpu failed 2", "gpu_to_gpu failed 3"]);
}

#[test]
fn a_slow_gpu_does_not_pass_for_want_of_like_ones() {
    let machine = failed_node();
    machine.configure(json!({"health": {"ignore": {"devices": [gpu_address(0), gpu_address(2)]}}}));
    assert_eq!(problems(&self_test(&machine, 1)), ["host_to_gpu failed 1"]);
}

#[test]
fn a_self_test_ends_no_failure_of_a_gpu_that_it_did_not_have() {
    let machine = Machine::with_gpus(3);
    machine.set_cuda_gpu(2, json!({"stuckBitAt": 50}));
    self_test(&machine, 1);
    machine.edit_json("nvml.json", |nvml| drop(nvml["gpus"].as_array_mut().unwrap().pop()));
    assert_eq!(problems(&self_test(&machine, 2)), ["cuda unknown 2"]);
    machine.set_gpus(2);
    self_test(&machine, 0);
    machine.set_gpus(3);
    assert_eq!(machine.summary(), ["selftest.memory fatal inspect 0000:1c:00.0"]);
}

#[test]
fn wrong_data_is_a_failure_though_the_test_is_then_stopped() {
    for command in ["selftest", "selftest --drain"] {
        let machine = Machine::with_gpus(2);
        machine.set_cuda(
            json!({"gpus": {gpu_address(0): {"stuckBitAt": 50}, gpu_address(1): hangs()}}),
        );
        let _daemon = machine.daemon();
        let test = machine.start(command);
        await_hang(&machine);
        if command == "selftest" {
            test.end_with(Signal::SIGINT);
        } else {
            machine.run("abort").exited(0);
            test.finish().exited(1);
        }
        assert!(is_quarantined(&machine));
        assert_eq!(machine.summary(), ["selftest.memory fatal inspect 0000:1a:00.0"]);
    }
}

#[test]
fn a_self_test_that_found_the_node_in_use_is_not_its_latest() {
    let machine = failed_node();
    set_processes(&machine, 0, 1);
    self_test(&machine, 2);
    assert_has(&machine.status(), json!({"maintenance": {"selfTest": {"result": "failed"}}}));
    assert_mentions(&machine.run("status").stdout, &["`agent selftest` to pass"]);
}

#[test]
fn an_operators_quarantine_waits_for_a_release_whatever_the_last_self_test_found() {
    let machine = failed_node();
    machine.run("accept").exited(0);
    machine.run("quarantine --reason rma").exited(0);
    let status = machine.run("status").stdout;
    assert_mentions(&status, &["`agent release`"]);
    assert!(!status.contains("`agent selftest` to pass"), "{status}");
    assert_mentions(&machine.status()["maintenance"]["waitingFor"].to_string(), &["agent release"]);
}

#[test]
fn a_pass_ends_no_quarantine_that_has_another_cause() {
    let by_operator = failed_node();
    by_operator.run("quarantine --reason fan").exited(0);
    let for_xid = failed_node();
    let daemon = for_xid.daemon();
    let is_for_self_test = || for_xid.read("state/journal.json").contains("forSelfTest");
    assert!(is_for_self_test());
    for_xid.log_xid(0, 54);
    wait_until("the Xid to be noted", || !is_for_self_test());
    for_xid.power_cycle(daemon);
    for_xid.write("kmsg", "");
    for machine in [by_operator, for_xid] {
        let _daemon = machine.daemon();
        machine.set_cuda(json!({}));
        self_test(&machine, 0);
        machine.await_status(json!({"health": {"verdict": "ready"}}));
        assert_stays("it is quarantined", A_WHILE, || is_quarantined(&machine));
    }
}

#[test]
fn a_snapshot_has_the_failure() {
    let machine = failed_node();
    machine.write("snapshot.json", machine.run("snapshot").exited(0).stdout);
    let health = machine.run("check --from snapshot.json -o json").exited(1).json();
    assert_has(&health, json!({"findings": [{"check": "selftest.host_to_gpu"}]}));
}
