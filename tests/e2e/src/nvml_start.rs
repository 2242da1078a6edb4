//! A driver that is slow, or is not loaded.

use std::fs;
use std::time::Duration;

use nix::sys::signal::Signal;
use rig::{
    Machine, assert_has, assert_mentions, assert_stays, built, gated, gpu_address, package,
    wait_until,
};
use serde_json::{Value, json};

const JUST_BOOTED: &str = "45.00 1.00\n";

/// Makes NVML start as it does on eight GPUs with no persistence mode.
fn slow_down(machine: &Machine) {
    machine.patch_gpu(0, json!({"values": {"persistence": 0}}));
    machine.set_nvml_calls(json!({"init": {"delay": 25_000}}));
}

fn slow_and_ready() -> Value {
    json!({"verdict": "ready", "findings": [{"check": "gpu.slow", "severity": "warning"}]})
}

fn with_repair(machine: Machine) -> Machine {
    machine.configure(json!({"repair": {"enabled": true}}));
    machine
}

#[track_caller]
fn assert_nothing_is_requested(machine: &Machine) {
    let maintenance = machine.status()["maintenance"].take();
    assert!(maintenance["request"].is_null() && maintenance["needsPerson"].is_null());
    assert_eq!(machine.reboots(), 0);
}

#[test]
fn a_slow_start_is_a_warning_for_the_daemon_and_for_a_check_that_waits_its_turn() {
    let machine = with_repair(Machine::with_gpus(2));
    slow_down(&machine);
    let _daemon = machine.daemon();
    wait_until("NVML to start", || machine.nvml_starts() == 1);

    let health = machine.check(0);
    assert_has(&health, slow_and_ready());
    assert_mentions(&health.to_string(), &["NVML is slow", "without persistence mode the driver"]);
    assert_has(&machine.status()["health"], slow_and_ready());
    assert_nothing_is_requested(&machine);
}

#[test]
fn a_job_verifies_on_a_driver_that_has_become_slow() {
    let machine = with_repair(Machine::with_gpus(2));
    let _daemon = machine.daemon();
    let stages = json!({"drain": true, "stages": {"apply": {"run": gated()}}});
    machine.submit(&[package("p", &[], stages)]);
    machine.await_trace(1);
    slow_down(&machine);
    machine.open_gate();
    machine.await_done();
    assert_has(&machine.status()["health"], slow_and_ready());
    assert_nothing_is_requested(&machine);
}

#[test]
fn gpus_may_also_be_slow_to_open_and_to_close() {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"health": {"timeout": "3s"}}));
    machine.patch_gpu(1, json!({"calls": {"handle": {"delay": 4000}}}));
    machine.set_nvml_calls(json!({"shutdown": {"delay": 4000}}));
    assert_has(&machine.check(0), slow_and_ready());
}

#[test]
fn a_killed_process_that_is_slow_to_leave_the_driver_is_no_hang() {
    let machine = with_repair(Machine::with_gpus(1));
    machine.configure(json!({"health": {"timeout": "4s"}}));
    machine.set_nvml_calls(json!({"init": "stick"}));
    let daemon = machine.daemon();
    wait_until("NVML to stick", || machine.path("nvml.json.stuck").exists());
    daemon.end_with(Signal::SIGKILL);

    machine.set_nvml_calls(json!({}));
    let _daemon = machine.daemon();
    assert_stays("no verdict", Duration::from_secs(6), || {
        machine.status()["health"]["verdict"] == "unknown"
    });
    machine.remove("nvml.json.stuck");
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    assert_nothing_is_requested(&machine);
}

#[test]
fn a_start_that_never_ends_is_a_hang_and_is_repaired() {
    let machine = with_repair(Machine::with_gpus(2));
    machine.configure(json!({"health": {"timeout": "2s"}}));
    machine.patch_gpu(1, json!({"calls": {"handle": "hang"}}));
    let daemon = machine.daemon();
    let hung = json!({"check": "gpu.hung", "device": gpu_address(1)});
    machine.await_status(json!({"health": {"findings": [hung]}}));
    machine.await_trace(1);
    machine.set_gpus(2);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    assert_has(&machine.status(), json!({"health": {"verdict": "ready"}}));
}

#[test]
fn nvml_is_not_started_unless_the_module_is_loaded() {
    let machine = Machine::with_gpus(2);
    let not_loaded = json!({"findings": [{"message": "the NVIDIA driver is not loaded"}]});
    for state in ["coming\n", "going\n"] {
        machine.write("sys/module/nvidia/initstate", state);
        assert_has(&machine.check(1), not_loaded.clone());
    }
    machine.remove("sys/module/nvidia");
    assert_has(&machine.check(1), not_loaded);
    assert_eq!(machine.nvml_starts(), 0);
}

#[test]
fn a_sandbox_that_hides_the_module_still_has_its_gpus_read() {
    let has_gpu = json!({"gpus": [{"pci": gpu_address(0)}]});
    let machine = Machine::with_gpus(1);
    machine.remove("sys/module");
    machine.write("proc/driver/nvidia/params", "");
    assert_has(&machine.check(0), has_gpu.clone());

    machine.remove("proc/driver");
    machine.remove("sys/bus");
    assert_has(&machine.check(0), has_gpu);
}

#[test]
fn a_driver_that_is_not_there_just_after_boot_is_unknown_and_calls_no_operator() {
    let machine = with_repair(Machine::with_gpus(2));
    machine.configure(json!({"health": {"interval": "100ms", "expect": {"gpus": 2}}}));
    machine.write("proc/uptime", JUST_BOOTED);
    machine.remove("sys/module/nvidia");
    let _daemon = machine.daemon();
    let absent = |verdict| json!({"verdict": verdict, "findings": [{"check": "gpu.driver"}]});
    machine.await_status(json!({"health": absent("unknown")}));
    machine.remove("libnvidia-ml.so.1");
    assert_has(&machine.check(2), absent("unknown"));
    assert_nothing_is_requested(&machine);

    // A job that began in that time is not blamed for the driver that never came.
    machine.submit(&[package("p", &[], json!({"stages": {"apply": {"run": gated()}}}))]);
    machine.await_trace(1);
    machine.write("proc/uptime", "900.00 1.00\n");
    machine.await_status(json!({"health": absent("not_ready")}));
    machine.open_gate();
    machine.await_package(json!({"stage": "verify", "state": "complete"}));
    machine.await_waiting("an operator: gpu.driver");
}

#[test]
fn a_driver_that_a_pod_brings_is_waited_for_however_long_it_takes() {
    let machine = with_repair(Machine::with_gpus(1));
    let health = json!({"nvmlLibrary": null, "interval": "100ms"});
    machine.configure(json!({"host": {"root": "host"}, "health": health}));
    machine.remove("sys/module/nvidia");
    machine.write("host/var/lib/kubelet/config.yaml", "");
    let _daemon = machine.daemon();
    let waiting = json!({"verdict": "unknown", "findings": [{"check": "gpu.driver"}]});
    let status = machine.await_status(json!({"health": waiting}));
    assert_mentions(&status["health"].to_string(), &["waiting for the driver's pod"]);
    assert_nothing_is_requested(&machine);

    let library = fs::read(built("libfake_nvml.so")).unwrap();
    machine.write("host/run/nvidia/driver/usr/lib64/libnvidia-ml.so.1", &library);
    assert_has(&machine.check(2), waiting);
    machine.write("sys/module/nvidia/initstate", "live\n");
    machine.await_status(json!({"health": {"verdict": "ready"}}));

    // No pod will load a driver that is the host's own.
    machine.remove("host/run");
    machine.remove("sys/module/nvidia");
    machine.write("host/usr/lib64/libnvidia-ml.so.1", &library);
    machine.check(1);
    machine.remove("host/usr");
    machine.write("host/home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1", &library);
    machine.check(2);
}
