//! Automatic repair on a standalone node, and its limits.

use rig::{Machine, assert_has, assert_mentions, gated, gpu_address, package, wait_until};
use serde_json::json;

/// A node with repair enabled. Its reset command adds the GPUs to the trace, then runs the file
/// `reset`.
fn node() -> Machine {
    let machine = Machine::with_gpus(2);
    let reset = r#"echo reset "$0" >> "$MACHINE/trace"; . "$MACHINE/reset""#;
    machine.write("reset", "");
    machine.configure(json!({
        "repair": {"enabled": true, "resetCommand": ["sh", "-c", reset]},
        "health": {"interval": "300ms"},
    }));
    machine
}

#[track_caller]
fn assert_needs_operator(machine: &Machine, why: &str) {
    let view = machine.await_waiting(&format!("an operator: {why}"));
    assert_eq!(view["waitingCode"], "needs_operator");
    assert_has(&view, json!({"holdsSlot": false, "job": null}));
    // A daemon that has just started has the reason from its journal, before its first pass.
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
}

#[test]
fn repair_is_off_unless_it_is_enabled() {
    let machine = Machine::with_gpus(1);
    let _daemon = machine.daemon();
    machine.log_xid(0, 79);
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    machine.apply(&[package("p", &["apply"], json!({}))]).exited(0);
    assert_eq!(machine.trace(), ["p apply"]);
    assert!(!machine.read("state/journal.json").contains("petitions"));
}

#[test]
fn a_new_gpu_does_not_inherit_the_old_ones_repairs_and_ever_new_uuids_cause_no_loop() {
    let machine = node();
    machine.configure(json!({"repair": {"maxRepairs": 1}}));
    let daemon = machine.daemon();
    machine.log_xid(0, 48);
    machine.await_trace(1);
    machine.await_idle();
    machine.power_cycle(daemon);
    machine.write("kmsg", "");

    machine.replace_gpu(1, "1650923009998", "GPU-new-1");
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"gpus": [{"uuid": "GPU-new-1"}]}}));
    machine.log_xid(0, 48);
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 is back after 1 repair");
    machine.power_cycle(daemon);
    machine.write("kmsg", "");

    machine.replace_gpu(0, "1650923009999", "GPU-new-0");
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready", "gpus": [{"uuid": "GPU-new-0"}]}}));
    machine.run("release").exited(0);
    machine.log_xid(0, 48);
    machine.await_trace(2);
    machine.await_idle();
    machine.power_cycle(daemon);
    machine.write("kmsg", "");

    machine.replace_gpu(0, "1650923009999", "GPU-unstable");
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"gpus": [{"uuid": "GPU-unstable"}]}}));
    machine.log_xid(0, 48);
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 is back after 2 repairs");
}

#[test]
fn a_repeat_of_one_fault_does_not_stop_the_repair_of_another_on_the_same_gpu() {
    let machine = node();
    let now = jiff::Timestamp::now();
    let hung = json!({
        "check": "gpu.hung", "device": gpu_address(0), "severity": "fatal", "message": "it hung",
        "firstSeen": now, "lastSeen": now, "endedAt": now, "endedBy": "reboot",
    });
    let record = json!({"version": 1, "faults": [hung, hung, hung]});
    machine.write("state/faults.json", record.to_string());
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"findings": [{"check": "fault.repeated"}]}}));
    machine.patch_gpu(0, json!({"ecc": 1}));
    machine.await_trace(1);
    assert_eq!(machine.trace(), ["reset 0000:1a:00.0"]);
}

#[test]
fn a_reset_is_preferred_to_a_reboot_and_a_recurring_fault_needs_an_operator() {
    let machine = node();
    let daemon = machine.daemon();
    machine.log_xid(1, 48);
    machine.await_trace(1);
    machine.await_idle();
    assert_has(
        &machine.status(),
        json!({"health": {"verdict": "ready"}, "maintenance": {"packages": []}}),
    );

    machine.log_xid(1, 79);
    machine.await_trace(2);
    let daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();

    machine.log_xid(0, 79);
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 is back after 2 repairs within 3d");
    drop(daemon);
    let _daemon = machine.daemon();
    assert_needs_operator(&machine, "gpu.xid");
    assert_eq!(machine.trace(), ["reset 0000:1b:00.0", "reboot"]);
    assert_mentions(&machine.run("status").stdout, &["Repair", "Xid 48", "Xid 79"]);
    assert_mentions(
        &machine.run("history").stdout,
        &["asked for: 0000:1b:00.0: Xid 48", "needs an operator"],
    );
}

#[test]
fn a_reset_that_fails_or_does_not_cure_becomes_a_reboot_under_the_same_slot() {
    for reset in ["exit 255", ""] {
        let machine = node();
        machine.write("reset", reset);
        machine.configure(json!({"maintenance": {"verifyTimeout": "3s"}}));
        let daemon = machine.daemon();
        machine.await_status(json!({"health": {"verdict": "ready"}}));
        machine.patch_gpu(0, json!({"fields": {"144": 1}}));
        machine.await_trace(2);
        machine.set_gpus(2);
        let _daemon = machine.perform_reboot(1, daemon);
        machine.await_idle();
        assert_eq!(machine.trace(), ["reset 0000:1a:00.0", "reboot"]);
        assert_eq!(machine.run("history").stdout.matches("gave the slot back").count(), 1);
        assert_eq!(machine.status()["maintenance"]["repairs"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_node_that_has_quarantined_itself_starts_no_repair_and_an_operators_reboot_returns_it() {
    let machine = node();
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    machine.set_gpus(1);
    machine.await_status(json!({"maintenance": {"quarantine": {"source": "automatic"}}}));
    machine.log_xid(1, 79);
    machine.await_status(json!({"maintenance": {"waitingCode": "quarantined"}}));
    assert!(machine.trace().is_empty());

    machine.run("reboot --reason xid").exited(0);
    machine.await_trace(1);
    machine.set_gpus(2);
    let _daemon = machine.perform_reboot(1, daemon);
    wait_until("its release", || machine.status()["maintenance"]["quarantine"].is_null());
}

#[test]
fn a_repair_that_does_not_bring_the_gpu_back_fails_and_keeps_its_slot() {
    let machine = node();
    machine.configure(
        json!({"maintenance": {"verifyTimeout": "1s"}, "health": {"expect": {"gpus": 2}}}),
    );
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    drop(daemon);
    machine.set_gpus(1);
    machine.log_xid(1, 79);
    let _daemon = machine.perform_reboot(1, machine.daemon());
    let view =
        machine.await_package(json!({"name": "self_repair", "reason": "hardware", "failed": true}));
    assert_has(&view, json!({"holdsSlot": true}));
    machine.run("accept");
    assert_has(&machine.status(), json!({"maintenance": {"job": {"failed": true}}}));
    machine.set_gpus(2);
    machine.await_idle();
    assert_eq!(machine.trace(), ["reboot"]);
}

#[test]
fn an_operator_may_accept_a_node_without_the_gpu_that_was_taken_out() {
    let machine = node();
    machine.configure(json!({"maintenance": {"verifyTimeout": "1s"}}));
    machine.log_xid(1, 79);
    let daemon = machine.daemon();
    machine.await_trace(1);
    machine.set_gpus(1);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_package(json!({"reason": "hardware", "failed": true}));
    machine.run("accept").exited(0);
    machine.await_idle();
}

#[test]
fn neither_time_nor_a_sentinel_nor_a_fallback_clears_a_fault_that_needs_an_operator() {
    let machine = node();
    machine.configure(json!({
        "repair": {"maxRepairs": 1, "within": "20s"},
        "rebootRequired": {"sentinel": "required"},
        "maintenance": {"verifyTimeout": "1s"},
    }));
    machine.write(
        "reset",
        r#"echo "4,2,1000,-;NVRM: Xid (PCI:0000:1b:00): 54, power" >> "$MACHINE/kmsg""#,
    );
    machine.log_xid(0, 48);
    let _daemon = machine.daemon();
    machine.await_package(json!({"version": "reset-1", "reason": "hardware", "failed": true}));

    machine.run("accept").exited(0);
    machine.await_idle();

    machine.log_xid(0, 79);
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 is back after 1 repair");
    let repaired: jiff::Timestamp =
        machine.status()["maintenance"]["repairs"][0]["at"].as_str().unwrap().parse().unwrap();
    wait_until("the period to end", || {
        repaired.duration_until(jiff::Timestamp::now()).as_secs() > 20
    });
    machine.write("required", "");
    machine.await_status(json!({"maintenance": {"request": {"rollout": "requested_reboot"}}}));
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 is back after 1 repair");
    assert_eq!(machine.trace(), ["reset 0000:1a:00.0"]);
}

#[test]
fn a_fault_to_inspect_is_not_wiped_by_a_reboot_for_another() {
    let machine = node();
    machine.log_xid(0, 54);
    machine.log_xid(1, 79);
    let _daemon = machine.daemon();
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 needs an inspection");
    assert!(machine.trace().is_empty());
}

#[test]
fn a_fault_from_the_boot_starts_no_repair_even_after_the_boot_has_settled() {
    let machine = node();
    machine.write("proc/uptime", "20.00 1.00\n");
    machine.log_xid(0, 79);
    let daemon = machine.daemon();
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 appeared during boot");
    drop(daemon);
    machine.write("proc/uptime", "900.00 1.00\n");
    let _daemon = machine.daemon();
    machine.apply_including_quarantined("r", &[package("p", &["apply"], json!({}))]).exited(0);
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 appeared during boot");
    assert_eq!(machine.trace(), ["p apply"]);

    // Once the boot-time fault is accepted, the same Xid counts as a new fault and is repaired.
    machine.run("accept").exited(0);
    machine.await_idle();
    machine.log_xid(0, 79);
    machine.await_trace(2);
}

#[test]
fn a_fault_from_our_own_maintenance_starts_no_repair() {
    let machine = node();
    let _daemon = machine.daemon();
    let mut rollout =
        rig::rollout("r", &[package("p", &[], json!({"stages": {"apply": {"run": gated()}}}))]);
    rollout["spec"]["verify"] = "checks".into();
    machine.write("rollout.yaml", rollout.to_string());
    machine.run("apply -f rollout.yaml --no-wait").exited(0);
    machine.await_trace(1);
    machine.log_xid(0, 79);
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    machine.open_gate();
    assert_needs_operator(&machine, "gpu.xid on 0000:1a:00.0 appeared during boot or maintenance");
    assert_eq!(machine.trace(), ["p apply"]);
}

#[test]
fn a_made_up_machine_never_runs_the_built_in_reset() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"repair": {"enabled": true}}));
    machine.log_xid(0, 48);
    let _daemon = machine.daemon();
    machine.await_package(json!({"version": "reboot-1", "stage": "interrupt"}));
    assert!(!machine.run("history").stdout.contains("apply"));
}

#[test]
fn a_jump_of_the_clock_erases_no_hold_and_no_count_of_repairs() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"repair": {"enabled": true, "maxRepairs": 1}}));
    let daemon = machine.daemon();
    machine.log_xid(0, 79);
    drop(machine.perform_reboot(1, daemon));
    let _daemon = machine.await_daemon(machine.start_on_own_clock("run"));
    machine.await_idle();
    machine.run("hold --until 1h --reason benchmark").exited(0);

    machine.set_clock(24 * 30);
    machine.log_xid(0, 79);
    let view = machine.await_waiting("is back after 1 repair");
    assert_has(&view, json!({"hold": {"reason": "benchmark"}, "repairs": [{}]}));
    assert_eq!(machine.reboots(), 1);
}
