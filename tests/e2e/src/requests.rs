//! Requested reboots and holds, on a standalone node.

use rig::{Machine, Process, assert_has, assert_mentions, gated, package};
use serde_json::json;

#[test]
fn a_requested_reboot_happens_once() {
    let machine = Machine::new();
    assert_mentions(&machine.run("reboot --reason x").exited(1).stderr, &["daemon is not running"]);
    let daemon = machine.daemon();
    machine.run("reboot").exited(64);
    machine.run("reboot --cancel").exited(1);
    let mut command = machine.agent("reboot --reason");
    Process::start(command.arg("new \u{1b}[2J kernel").env("SUDO_USER", "ali")).finish().exited(0);
    machine.await_trace(1);
    assert_mentions(&machine.run("reboot --cancel").exited(1).stderr, &["has begun"]);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    assert_mentions(
        &machine.run("history").stdout,
        &[r"asked for: new \u{1b}[2J kernel (from ali)"],
    );
    assert_eq!(machine.trace(), ["reboot"]);
}

#[test]
fn a_rollouts_reboot_answers_a_request_that_was_waiting() {
    let machine = Machine::new();
    let daemon = machine.daemon();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": gated()}}});
    machine.submit(&[package("p", &[], extra)]);
    machine.await_trace(1);
    assert_mentions(&machine.run("reboot --reason x").exited(0).stdout, &["r must end first"]);
    machine.open_gate();
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    assert_eq!(machine.reboots(), 1);
}

#[test]
fn a_sentinel_cannot_reboot_a_node_in_a_loop() {
    let command =
        json!({"command": ["sh", "-c", r#"test -e "$MACHINE/required""#], "interval": "100ms"});
    for settings in [json!({"sentinel": "required", "interval": "100ms"}), command] {
        let machine = Machine::new();
        machine.configure(json!({"rebootRequired": settings}));
        let mut daemon = machine.daemon();
        for nth in 1..=3 {
            machine.write("required", "");
            daemon = machine.perform_reboot(nth, daemon);
            assert_has(&machine.await_waiting("the sentinel to go"), json!({"job": null}));
            machine.remove("required");
            machine.await_idle();
        }
        machine.write("required", "");
        assert_has(&machine.await_waiting("has caused 3 reboots"), json!({"job": null}));
        assert_eq!(machine.reboots(), 3);
    }
}

#[test]
fn a_hold_outlasts_a_reboot_names_who_asked_and_keeps_off_every_kind_of_job() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"repair": {"enabled": true}}));
    Process::start(machine.agent("hold --until 2d --reason demo").env("SUDO_USER", "ali"))
        .finish()
        .exited(0);
    machine.power_cycle(machine.daemon());
    let _daemon = machine.daemon();
    assert_has(
        &machine.status(),
        json!({"maintenance": {"hold": {"by": "ali", "reason": "demo"}}}),
    );
    machine.log_xid(0, 79);
    assert_has(
        &machine.await_waiting("by ali: demo"),
        json!({"request": {"rollout": "self_repair"}}),
    );
    machine.run("accept").exited(0);
    machine.submit(&[package("p", &["prepare", "apply"], json!({}))]);
    machine.await_package(json!({"stage": "prepare", "state": "pending"}));
    let view = machine.await_waiting("the end of a hold");
    assert_eq!(
        (&view["waitingCode"], &view["waitingUntil"]),
        (&json!("on_hold"), &view["hold"]["until"])
    );
    assert!(machine.trace().is_empty());

    machine.run("hold --release").exited(0);
    machine.await_done();
    assert_eq!(machine.trace(), ["p prepare", "p apply"]);
    machine.run("hold --release").exited(1);
}

#[test]
fn a_hold_expires_and_stops_no_job_that_has_begun() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    machine.run("hold --until 1s --reason brief").exited(0);
    machine.submit(&[package("p", &["config"], json!({"stages": {"apply": {"run": gated()}}}))]);
    machine.await_trace(1);
    let held = machine.run("hold --until 2999-01-04T08:00+01:00 --reason late").exited(0);
    assert_mentions(&held.stdout, &["2999-01-04T07:00:00Z", "r has begun, and goes on"]);
    machine.open_gate();
    machine.await_done();
    for bad in ["soon", "30", "2020-01-01"] {
        machine.run(&format!("hold --until {bad} --reason x")).exited(64);
    }
}

#[test]
fn the_name_self_repair_is_reserved() {
    let refused = Machine::new().apply(&[package("self_repair", &["apply"], json!({}))]).exited(64);
    assert_mentions(&refused.stderr, &["`self_repair` is kept"]);
}

#[test]
fn a_sentinel_command_that_did_not_run_to_its_end_is_a_failure_and_not_a_no() {
    let machine = Machine::new();
    machine.write("script", "exit 1");
    let command = json!(["sh", "-c", r#". "$MACHINE/script""#]);
    machine.configure(json!({"rebootRequired": {"command": command, "interval": "100ms"}}));
    let _daemon = machine.daemon();
    for (broken, cause, no) in [
        ("no-such-program", "exited with 127, which means that a program was not found", "exit 1"),
        (r#""$MACHINE/script""#, "exited with 126", "ls no-such-file"),
        ("timeout 0.01 sleep 5", "exited with 124", "exit 3"),
    ] {
        machine.write("script", broken);
        assert_has(&machine.await_waiting(cause), json!({"waitingCode": "sentinel_unreadable"}));
        machine.write("script", no);
        machine.await_idle();
    }
    assert_eq!(machine.reboots(), 0);
}

#[test]
fn a_pod_finds_the_sentinel_on_a_host_that_has_no_programs() {
    let machine = Machine::new();
    machine.write("host/var/lib/empty", "");
    std::os::unix::fs::symlink("/run", machine.path("host/var/run")).unwrap();
    let trigger = json!({"interval": "100ms"});
    machine.configure(json!({"host": {"root": "host"}, "rebootRequired": trigger}));
    let _daemon = machine.daemon();
    machine.run("hold --until 1h --reason test").exited(0);
    machine.write("host/run/reboot-required", "");
    let request = json!({"reason": "/var/run/reboot-required exists"});
    machine.await_status(json!({"maintenance": {"request": request}}));
}
