//! A site's own commands, as processes. The core crate tests what each format's output means.

use nix::sys::signal::Signal;
use rig::{Machine, assert_has, assert_mentions, gpu_address, is_alive, wait_until};
use serde_json::{Value, json};

use super::{problems, self_test, slow};

/// Sleeps, and notes a SIGTERM.
const STOPS_CLEANLY: &str =
    "trap 'echo stopped >> trace; exit 0' TERM; sleep 60 & echo $! > pid; wait";

fn node_with(script: &str, mut command: Value) -> Machine {
    let machine = Machine::with_gpus(2);
    command["name"] = "site".into();
    command["command"] = json!(["sh", "-c", format!("cd \"$MACHINE\"; {script}")]);
    machine.configure(json!({"selfTest": {"builtIn": false, "commands": [command]}}));
    machine
}

#[test]
fn a_command_answers_with_its_exit_code() {
    for (exit, code) in [(0, 0), (1, 1), (2, 2), (127, 2)] {
        let machine = node_with(&format!("echo the switch says so; exit {exit}"), json!({}));
        self_test(&machine, code);
        assert_eq!(machine.summary() == ["selftest.site fatal inspect"], code == 1);
        assert_eq!(machine.cuda_starts(), 0);
    }
}

#[test]
fn a_failure_in_dcgm_names_the_gpu_by_its_serial_number() {
    let machine = node_with("cat dcgm.json; exit 205", json!({"format": "dcgm"}));
    machine.replace_gpu(0, "1650000000007", "GPU-a");
    machine.replace_gpu(1, "1650000000003", "GPU-b");
    let entity = |id, serial| json!({"entity_id": id, "serial_num": serial});
    let error = json!({"warning": "a word changed", "error_id": 58, "error_category": 10, "error_severity": 2});
    let results = json!([
        {"entity_group": "GPU", "entity_group_id": 1, "entity_id": 0, "status": "Fail", "warnings": [error]},
        {"entity_group": "GPU", "entity_group_id": 1, "entity_id": 1, "status": "Pass"},
    ]);
    let category =
        json!({"category": "Hardware", "tests": [{"name": "memory", "results": results}]});
    let entities = [entity(0, "1650000000003"), entity(1, "1650000000007")];
    let output = json!({
        "DCGM Diagnostic": {"test_categories": [category]},
        "entity_groups": [{"entity_group": "GPU", "entity_group_id": 1, "entities": entities}],
    });
    machine.write("dcgm.json", format!("{output:#}\n"));
    assert_eq!(problems(&self_test(&machine, 1)), ["site failed 1"]);
    let finding = json!({"check": "selftest.site", "device": gpu_address(1)});
    assert_has(&machine.check(1), json!({"findings": [finding]}));
}

#[test]
fn a_command_gets_sigterm_at_its_timeout_and_at_ctrl_c_and_leaves_nothing_running() {
    let timed_out = node_with(STOPS_CLEANLY, json!({"timeout": "1s"}));
    assert_mentions(&timed_out.run("selftest").exited(2).stdout, &["did not finish within 1s"]);
    let interrupted = node_with(STOPS_CLEANLY, json!({}));
    let test = interrupted.start("selftest");
    wait_until("the command to start", || !interrupted.read("pid").is_empty());
    test.end_with(Signal::SIGINT).exited(130);
    for machine in [timed_out, interrupted] {
        assert_eq!(machine.trace(), ["stopped"]);
        wait_until("its child to end", || !is_alive(machine.pid("pid")));
    }
    let leaves_child = node_with("sleep 60 & echo $! > pid", json!({}));
    self_test(&leaves_child, 0);
    wait_until("its child to end", || !is_alive(leaves_child.pid("pid")));
}

#[test]
fn endless_output_is_no_pass_and_blocks_nothing() {
    let machine = node_with("yes | head -c 9000000", json!({"format": "nccl"}));
    assert_mentions(&machine.run("selftest").exited(2).stdout, &["more than can be kept"]);
}

#[test]
fn no_command_loads_a_gpu_that_has_just_failed() {
    let machine = node_with("echo ran >> trace", json!({}));
    machine.configure(json!({"selfTest": {"builtIn": true}}));
    self_test(&machine, 0);
    machine.set_cuda_gpu(0, slow());
    self_test(&machine, 1);
    assert_eq!(machine.trace(), ["ran"]);
}

#[test]
fn a_commands_words_stay_out_of_an_anonymous_report() {
    let machine = node_with("echo customer-secret; exit 1", json!({}));
    self_test(&machine, 1);
    for (flag, is_there) in [("", true), (" --anonymous", false)] {
        machine.run(&format!("report r.tar.gz{flag}")).exited(0);
        let text = machine.program("tar").args(["-xOzf", "r.tar.gz"]).output().unwrap().stdout;
        assert_eq!(String::from_utf8_lossy(&text).contains("customer-secret"), is_there);
        machine.remove("r.tar.gz");
    }
}

#[test]
fn a_bad_config_is_refused_with_its_cause() {
    let command = |name| json!({"name": name, "command": ["true"]});
    for (settings, cause) in [
        (json!({"builtIn": false}), "needs a command"),
        (json!({"commands": [command("memory")]}), "uses the name `memory`"),
        (json!({"commands": [command("a"), command("a")]}), "two commands are named `a`"),
        (json!({"commands": [{"name": "a", "command": ["true"], "atLeast": 4}]}), "`atLeast`"),
        (json!({"every": "7"}), "not a duration"),
    ] {
        let machine = Machine::new();
        machine.configure(json!({"selfTest": settings}));
        assert_mentions(&machine.run("selftest").exited(64).stderr, &["config.yaml", cause]);
    }
}
