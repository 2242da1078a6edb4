//! When evidence is saved, and that it outlasts what would wipe it.

use std::fs;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use rig::{Machine, assert_has, assert_mentions, package, repository, wait_until};
use serde_json::json;

use super::{await_evidence, node};

#[test]
fn the_drivers_lines_of_every_boot_outlast_power_cuts() {
    let machine = node(false);
    let line = |boot| format!("NVRM: a line of boot {boot} that no rule matches");
    for boot in 1..=3 {
        let daemon = machine.daemon();
        machine.log(&line(boot));
        machine.log_xid(1, 79);
        await_evidence(&machine, &line(boot));
        machine.power_cycle(daemon);
        machine.write("kmsg", "");
    }
    let report = machine.report();
    let evidence = report.evidence("fault_began");
    assert_eq!(evidence.len(), 3);
    for (boot, (label, log)) in (1..).zip(evidence) {
        let faults = json!([{"check": "gpu.xid", "code": 79, "device": "0000:1b:00.0"}]);
        let boot_id = format!("boot-{}", "x".repeat(boot - 1));
        assert_has(&label, json!({"bootId": boot_id, "subject": {"faults": faults}}));
        let xid = "NVRM: Xid (PCI:0000:1b:00): 79, pid=7";
        assert_eq!(log, format!("[    0.001000] {}\n[    0.001000] {xid}\n", line(boot)));
    }
    let judge = |file| machine.run(&format!("check --from nodekeeper-report/{file}"));
    assert_mentions(
        &judge("evidence/0001-fault_began/readings.json").exited(1).stdout,
        &["Xid 79"],
    );
    judge("readings.json").exited(0);
}

#[test]
fn a_repair_saves_evidence_before_its_reset_and_before_its_reboot() {
    let machine = node(true);
    let daemon = machine.daemon();
    machine.log_xid(1, 48);
    machine.await_trace(1);
    machine.await_idle();
    let saved = |name| machine.read(&format!("state/evidence/{name}")).contains("before_reset");
    assert!(machine.read("at-reset").lines().any(saved));

    machine.log_xid(0, 79);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    let report = machine.report();
    for (trigger, code) in [("before_reset", 48), ("before_reboot", 79)] {
        let [(label, log)] = &report.evidence(trigger)[..] else { panic!("{:?}", report.0.keys()) };
        assert_has(label, json!({"bootId": "boot-", "subject": {"faults": [{"code": code}]}}));
        assert_mentions(log, &[&format!("): {code}, pid=7")]);
    }
    assert_eq!(report.text("kernel.log"), "");
    assert_mentions(report.text("history.jsonl"), &["self_repair", "the host rebooted"]);
}

#[test]
fn a_healthy_node_saves_evidence_only_before_a_reboot() {
    let machine = node(false);
    let daemon = machine.daemon();
    machine.log_xid(0, 13);
    machine.await_status(json!({"health": {"verdict": "ready", "findings": [{"code": 13}]}}));
    machine.run("reboot --reason slow").exited(0);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    assert_eq!(fs::read_dir(machine.path("state/evidence")).unwrap().count(), 1);
    assert_mentions(machine.report().evidence("before_reboot")[0].1, &["): 13, pid=7"]);
}

#[test]
fn a_reboot_goes_ahead_when_no_evidence_can_be_saved() {
    let machine = node(true);
    machine.write("state/evidence", "a file in the folder's place");
    let daemon = machine.daemon();
    machine.log_xid(0, 79);
    machine.await_trace(1);
    assert_eq!(machine.trace(), ["reboot"]);
    assert_mentions(&daemon.stderr(), &["no evidence was saved before a reboot", "state/evidence"]);
}

#[test]
fn a_reboot_goes_ahead_when_the_disk_hangs() {
    let machine = node(true);
    fs::create_dir_all(machine.path("state/evidence")).unwrap();
    // Opening a FIFO that has no writer blocks, as a read from a dead disk does.
    mkfifo(&machine.path("state/evidence/1.json"), Mode::S_IRWXU).unwrap();
    let daemon = machine.daemon();
    machine.log_xid(0, 79);
    machine.await_trace(1);
    assert_eq!(machine.trace(), ["reboot"]);
    wait_until("the warning", || daemon.stderr().contains("the disk did not answer"));
}

#[test]
fn a_job_with_no_daemon_saves_evidence_before_its_reboot() {
    let machine = node(false);
    machine.log_xid(1, 79);
    machine.write_rollout(&[package("p", &[], json!({"interrupt": {"type": "reboot"}}))]);
    let apply = machine.start("apply -f rollout.yaml --allow-interrupt");
    machine.await_trace(1);
    machine.power_cycle(apply);
    machine.write("kmsg", "");
    assert_mentions(machine.report().evidence("before_reboot")[0].1, &["): 79, pid=7"]);
}

/// A node whose `nvidia-smi` wipes the kernel log.
fn node_to_reset() -> Machine {
    let machine = node(false);
    machine.write_script("bin/nvidia-smi", "#!/bin/sh\n: > \"$MACHINE/kmsg\"; echo Disabled\n");
    machine.log_xid(1, 48);
    machine
}

#[test]
fn a_manual_reset_saves_evidence_with_no_daemon() {
    let machine = node_to_reset();
    machine.run("reset-gpu 0000:1b:00.0").exited(0);
    let report = machine.report();
    assert_eq!(report.text("kernel.log"), "");
    let (label, log) = &report.evidence("before_reset")[0];
    assert_has(label, json!({"subject": {"rank": "logged", "faults": [{"code": 48}]}}));
    assert_mentions(log, &["): 48, pid=7"]);
}

#[test]
fn a_manual_reset_goes_ahead_when_no_evidence_can_be_saved() {
    let machine = node_to_reset();
    machine.write("state/evidence", "a file in the folder's place");
    let reset = machine.run("reset-gpu 0000:1b:00.0").exited(0);
    assert_mentions(&reset.stderr, &["warning: no evidence was saved before a GPU reset"]);
    assert_eq!(machine.read("kmsg"), "");
}

#[test]
fn the_first_version_of_the_format_opens_whole() {
    let machine = Machine::new();
    let stored = fs::read(repository().join("tests/fixtures/evidence-v1/1.json")).unwrap();
    machine.write("state/evidence/1.json", &stored);
    let stored: serde_json::Value = serde_json::from_slice(&stored).unwrap();
    let report = machine.report();
    let (label, log) = &report.evidence("fault_began")[0];
    assert_has(label, stored["label"].clone());
    assert_mentions(log, &["GPU Board Serial Number", "GPU has fallen off the bus"]);
    assert_has(&report.json("evidence/0001-fault_began/readings.json"), stored["readings"].clone());
}
