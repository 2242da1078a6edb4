//! What the built-in test finds, and what it does not hold against the hardware.

use std::process::Command;

use nix::sys::signal::Signal;
use rig::{
    Machine, Process, assert_has, assert_mentions, built, gpu_address, is_alive, needs_programs,
    repository, wait_until,
};
use serde_json::{Value, json};

use super::{await_hang, hangs, is_quarantined, problems, self_test, set_processes, slow};

/// The problems of a new node of four GPUs, of which the second behaves so.
#[track_caller]
fn with_bad_gpu(behaviour: Value, code: i32, message: &str) -> Vec<String> {
    let machine = Machine::with_gpus(4);
    machine.configure(json!({"selfTest": {"timeout": "5s"}}));
    machine.set_cuda_gpu(1, behaviour);
    let report = self_test(&machine, code);
    assert_mentions(&report.to_string(), &[message]);
    assert_eq!(is_quarantined(&machine), code == 1);
    problems(&report)
}

#[test]
fn a_healthy_node_passes_every_test_on_every_gpu() {
    let machine = Machine::with_gpus(8);
    let report = self_test(&machine, 0);
    assert_eq!((&report["result"], problems(&report).len()), (&json!("passed"), 0));
    assert_eq!(report["tests"].as_array().unwrap().len(), 7 * 8);
    let copies = [("host_to_gpu", 64.0), ("gpu_to_host", 64.0), ("gpu_to_gpu", 512.0)];
    for (name, value) in copies {
        let test = json!({"name": name, "device": gpu_address(7), "value": value, "unit": "GB/s"});
        assert_has(&report, json!({"tests": [test]}));
    }
    assert_has(&report, json!({"tests": [{"name": "cuda", "value": null, "unit": null}]}));
}

#[test]
fn a_slow_path_fails_its_gpu_and_no_other() {
    let paths = [
        ("hostToGpu", "host_to_gpu"),
        ("gpuToHost", "gpu_to_host"),
        ("withinGpu", "within_gpu"),
        ("gpuToGpu", "gpu_to_gpu"),
    ];
    for (path, test) in paths {
        let found = with_bad_gpu(json!({"speed": {path: 0.5}}), 1, "50% of the");
        assert_eq!(found, [format!("{test} failed 1")]);
        let found = with_bad_gpu(json!({"corrupts": [path]}), 1, "wrong words");
        assert_eq!(found, [format!("{test} failed 1")]);
    }
}

#[test]
fn one_bad_link_fails_both_of_its_ends() {
    let ends = ["gpu_to_gpu failed 1", "gpu_to_gpu failed 3"];
    let message = "copies to 0000:1d:00.0 run at 256.0 GB/s, 50% of the 512.0 GB/s";
    assert_eq!(with_bad_gpu(json!({"speed": {gpu_address(3): 0.5}}), 1, message), ends);
    assert_eq!(with_bad_gpu(json!({"corrupts": [gpu_address(3)]}), 1, "4 wrong words"), ends);
}

#[test]
fn a_stuck_bit_late_in_the_memory_is_found() {
    assert_eq!(with_bad_gpu(json!({"stuckBitAt": 90}), 1, "1 wrong word"), ["memory failed 1"]);
}

#[test]
fn a_multiprocessor_that_disagrees_is_named_and_one_that_never_ran_is_no_pass() {
    assert_eq!(with_bad_gpu(json!({"badSm": 2}), 1, "SM 2 of 4"), ["arithmetic failed 1"]);
    assert_eq!(with_bad_gpu(json!({"idleSm": 2}), 2, "only 3 of 4"), ["arithmetic unknown 1"]);
}

#[test]
fn an_uncorrectable_error_or_a_hang_under_load_is_a_fault() {
    let ecc = json!({"calls": {"cuLaunchKernel": {"fail": 214}}});
    assert_eq!(with_bad_gpu(ecc, 1, "CUDA_ERROR_ECC_UNCORRECTABLE"), ["memory failed 1"]);
    let hang = json!({"calls": {"cuMemcpyPeerAsync": "hang"}});
    let ends = ["gpu_to_gpu failed 1", "gpu_to_gpu failed 0"];
    assert_eq!(with_bad_gpu(hang, 1, "did not answer within 5s"), ends);
}

#[test]
fn trouble_that_is_not_the_hardwares_is_unknown() {
    let cases = [
        (json!({"calls": {"open": {"fail": 46}}}), "compute mode", "cuda unknown 1"),
        (json!({"calls": {"open": "hang"}}), "did not answer", "cuda unknown 1"),
        (json!({"calls": {"cuModuleLoadData": {"fail": 221}}}), "PTX compiler", "cuda unknown 1"),
        (json!({"calls": {"cuMemAlloc_v2": {"fail": 2}}}), "in use", "memory unknown 1"),
        (json!({"calls": {"cuLaunchKernel": "crash"}}), "SIGABRT", "memory unknown 1"),
        (json!({"used": 40}), "another process", "setup unknown 1"),
    ];
    for (behaviour, message, problem) in cases {
        assert_eq!(with_bad_gpu(behaviour, 2, message), [problem]);
    }
}

#[test]
fn a_node_with_no_cuda_or_no_gpu_cannot_tell() {
    let machine = Machine::with_gpus(1);
    machine.remove("libcuda.so.1");
    assert_mentions(&machine.run("selftest").exited(2).stdout, &["libcuda.so.1", "cudaLibrary"]);
    machine.configure(json!({"selfTest": {"cudaLibrary": built("libfake_nvml.so")}}));
    assert_mentions(&machine.run("selftest").exited(2).stdout, &["cuInit"]);
    machine.configure(json!({"selfTest": {"cudaLibrary": built("libfake_cuda.so")}}));
    self_test(&machine, 0);
    assert_eq!(problems(&self_test(&Machine::new(), 2)), ["cuda unknown"]);
}

#[test]
fn only_a_start_that_may_yet_work_is_tried_again() {
    for (behaviour, code, starts) in [
        (json!({"failFirst": [2, 802]}), 0, 3),
        (json!({"failFirst": [1, 999]}), 0, 2),
        (json!({"fail": 999}), 2, 3),
        (json!({"fail": 803}), 2, 1),
    ] {
        let machine = Machine::with_gpus(1);
        machine.set_cuda(json!({"calls": {"cuInit": behaviour}}));
        self_test(&machine, code);
        assert_eq!(machine.cuda_starts(), starts);
    }
}

#[test]
fn unlike_gpus_and_unlike_links_are_not_compared() {
    let machine = Machine::with_gpus(4);
    machine.patch_gpu(3, json!({"name": "NVIDIA L4"}));
    // A bridge joins the first two, and the third has only PCIe.
    let bridge = [gpu_address(0), gpu_address(1)];
    machine.set_cuda(json!({"nvlinks": [bridge], "gpus": {gpu_address(3): slow()}}));
    self_test(&machine, 0);
}

#[test]
fn a_slow_gpu_fails_alone_whatever_joins_the_gpus() {
    let pairs = json!([[gpu_address(0), gpu_address(1)], [gpu_address(2), gpu_address(3)]]);
    for (gpus, nvlinks) in [(3, Value::Null), (4, pairs), (8, json!([]))] {
        let machine = Machine::with_gpus(gpus);
        for gpu in 0..gpus {
            let numa_node = format!("sys/bus/pci/devices/{}/numa_node", gpu_address(gpu));
            machine.write(&numa_node, (gpu / 4).to_string());
        }
        let slow = json!({gpu_address(0): {"speed": {"gpuToGpu": 0.5}}});
        machine.set_cuda(json!({"nvlinks": nvlinks, "gpus": slow}));
        assert_eq!(problems(&self_test(&machine, 1)), ["gpu_to_gpu failed 0"]);
    }
}

#[test]
fn a_gpu_fails_without_the_nvlink_that_joins_all_the_others() {
    let machine = Machine::with_gpus(4);
    machine
        .set_cuda(json!({"nvlinks": ([[0, 1], [0, 2], [1, 2]].map(|pair| pair.map(gpu_address)))}));
    assert_eq!(problems(&self_test(&machine, 1)), ["gpu_to_gpu failed 3"]);
}

#[test]
fn no_command_runs_while_nvml_cannot_say_that_the_gpus_are_idle() {
    let machine = Machine::with_gpus(1);
    let commands = json!([{"name": "load", "command": ["true"]}]);
    machine.configure(json!({"selfTest": {"builtIn": false, "commands": commands}}));
    machine.set_nvml_calls(json!({"init": {"fail": 18}}));
    let report = self_test(&machine, 2);
    assert_eq!(report["tests"].as_array().unwrap().len(), 1);
    assert_eq!(problems(&report), ["setup unknown"]);
}

#[test]
fn cuda_sees_neither_a_gpu_with_mig_nor_an_ignored_one() {
    let machine = Machine::with_gpus(3);
    machine.replace_gpu(0, "1", "GPU-first");
    machine.patch_gpu(1, json!({"values": {"mig": 1, "pendingMig": 1}}));
    machine.configure(json!({"health": {"ignore": {"devices": [gpu_address(2)]}}}));
    assert_eq!(problems(&self_test(&machine, 2)), ["cuda unknown 1"]);
    assert_eq!(machine.read("cuda.json.starts"), "GPU-first\n");
}

#[test]
fn it_does_not_start_beside_a_users_work_and_stops_when_some_arrives() {
    let machine = Machine::with_gpus(2);
    set_processes(&machine, 1, 1);
    assert_eq!(problems(&self_test(&machine, 2)), ["setup unknown 1"]);
    assert_eq!(machine.cuda_starts(), 0);

    set_processes(&machine, 1, 0);
    machine.set_cuda(json!({"gpus": {gpu_address(0): slow(), gpu_address(1): {"calls": {"cuMemcpyDtoDAsync_v2": "hang"}}}}));
    let test = machine.start("selftest -o json");
    let process = await_hang(&machine);
    set_processes(&machine, 1, 2);
    // The slow copy is not held against its GPU, since the other work may have slowed it.
    assert_eq!(problems(&test.finish().exited(2).json()), ["setup unknown 1"]);
    assert!(!is_alive(process));
}

#[test]
fn the_cuda_process_ends_with_the_command_however_that_ends() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let machine = Machine::with_gpus(1);
        machine.set_cuda_gpu(0, hangs());
        let test = machine.start("selftest");
        let process = await_hang(&machine);
        assert_mentions(&machine.run("selftest").exited(2).stdout, &["another `agent selftest`"]);
        test.end_with(signal);
        wait_until("the CUDA process to end", || !is_alive(process));
        assert!(machine.status()["maintenance"]["selfTest"].is_null());
    }
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    let machine = Machine::with_gpus(2);
    assert_eq!(machine.run("selftest").exited(0).stderr, "");
    if needs_programs(&["script"]) {
        let command = format!("'{}' selftest", built("agent").display());
        let mut terminal = machine.program("script");
        terminal.args(["--quiet", "--return", "--command", &command, "/dev/null"]);
        let shown = Process::start(&mut terminal).finish().exited(0).stdout;
        assert_mentions(&shown, &["[3/14] memory on 0000:1a:00.0\r", "the self-test passed"]);
    }
}

#[test]
fn nvidias_assembler_takes_the_kernels_for_every_gpu_since_volta() {
    if !needs_programs(&["ptxas"]) {
        return;
    }
    let kernels = repository().join("agent/crates/node/src/selftest/kernels.ptx");
    for architecture in [70, 75, 80, 86, 89, 90, 100, 103, 120] {
        let mut ptxas = Command::new("ptxas");
        ptxas.arg(format!("--gpu-name=sm_{architecture}")).arg(&kernels);
        ptxas.args(["--warning-as-error", "--output-file=/dev/null"]);
        Process::start(&mut ptxas).finish().exited(0);
    }
}
