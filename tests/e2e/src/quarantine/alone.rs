//! A quarantine on a node that has no scheduler and no cluster.

use rig::{Machine, Process, assert_has, assert_mentions, assert_stays, gated, http, package};
use serde_json::json;

use super::{
    A_WHILE, applies, await_quarantine, await_release, break_for_good, enable_repair,
    quarantine_of, reboots,
};

fn ready_daemon(machine: &Machine) -> Process {
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    daemon
}

#[test]
fn a_quarantine_outlasts_a_reboot_and_the_node_catches_up_after_its_release() {
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    machine.run("quarantine").exited(64);
    assert_mentions(&machine.run("release").exited(1).stderr, &["not quarantined"]);
    machine.agent("quarantine --reason fan").env("SUDO_USER", "ops").output().unwrap();
    let shown = quarantine_of(&machine);
    assert_has(&shown, json!({"reason": "fan", "by": "ops", "source": "operator"}));

    let waited = machine.apply(&applies("p")).exited(1);
    assert_mentions(&waited.stdout, &["quarantined", "by ops: fan", "`agent release`"]);
    machine.power_cycle(machine.daemon());
    let daemon = ready_daemon(&machine);
    let waiting = json!({"waitingCode": "quarantined", "queued": ["r"], "holdsSlot": false});
    machine.await_status(json!({"maintenance": waiting}));
    assert_eq!((quarantine_of(&machine), machine.trace().len()), (shown, 0));
    assert_mentions(&http(&daemon, "GET /metrics"), &[r#"quarantined{source="operator"} 1"#]);

    machine.run("release").exited(0);
    machine.await_done();
    assert_eq!(machine.trace(), ["p apply"]);
}

#[test]
fn an_included_rollout_and_an_operators_reboot_pass_a_rollout_that_waits() {
    let machine = Machine::with_gpus(1);
    let daemon = ready_daemon(&machine);
    let preparing = json!({"stages": {"prepare": {"run": gated()}}});
    machine.submit(&[package("p", &["apply"], preparing)]);
    machine.await_trace(1);
    machine.run("quarantine --reason fan").exited(0);
    machine.open_gate();

    machine.apply_including_quarantined("firmware", &applies("vbios")).exited(0);
    machine.run("reboot --reason vbios").exited(0);
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_status(json!({"maintenance": {"waitingCode": "quarantined", "job": null}}));
    assert_eq!(machine.trace(), ["p prepare", "vbios apply", "reboot"]);
}

#[test]
fn an_included_rollout_does_not_pass_one_with_the_same_package_until_that_is_aborted() {
    let machine = Machine::with_gpus(1);
    let _daemon = ready_daemon(&machine);
    machine.run("quarantine --reason fan").exited(0);
    machine.apply(&applies("p")).exited(1);
    let newer = package("p", &["apply"], json!({"version": "2"}));
    machine.apply_including_quarantined("newer", &[newer]).exited(1);
    assert_mentions(&machine.run("abort").exited(0).stdout, &["r: dropped"]);
    machine.run("release").exited(0);
    machine.await_done();
    machine.await_package(json!({"version": "2"}));
    assert_eq!(machine.trace(), ["p apply"]);
}

#[test]
fn a_job_that_has_begun_goes_on_and_the_node_stays_out() {
    let machine = Machine::with_gpus(1);
    let daemon = ready_daemon(&machine);
    machine.submit(&reboots());
    machine.await_trace(2);
    assert_mentions(&machine.run("quarantine --reason fan").exited(0).stdout, &["r goes on"]);
    let _daemon = machine.perform_reboot(1, daemon);
    let after = machine.await_package(json!({"stage": "verify", "state": "complete"}));
    assert_has(&after, json!({"holdsSlot": false, "quarantine": {"reason": "fan"}}));
}

#[test]
fn a_quarantined_node_does_not_repair_itself_and_is_released_only_by_force_while_not_ready() {
    let machine = Machine::with_gpus(1);
    enable_repair(&machine, 2);
    machine.run("quarantine --reason fan").exited(0);
    machine.log_xid(0, 79);
    // With no daemon, the command waits for a probe of its own.
    assert_mentions(&machine.run("release").exited(1).stderr, &["Xid 79", "--force"]);
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    assert_stays("it does not reboot", A_WHILE, || machine.trace().is_empty());
    machine.run("release --force").exited(0);
    machine.await_trace(1);
}

#[test]
fn a_node_that_needs_an_operator_stays_out_though_a_power_cut_wipes_its_fault() {
    let machine = Machine::with_gpus(1);
    enable_repair(&machine, 2);
    let daemon = ready_daemon(&machine);
    break_for_good(&machine);
    await_quarantine(&machine, "automatic");
    machine.await_status(json!({"maintenance": {"waitingCode": "needs_operator"}}));

    machine.power_cycle(daemon);
    machine.write("kmsg", "");
    let _daemon = ready_daemon(&machine);
    machine.await_status(json!({"maintenance": {"waitingCode": "quarantined"}}));
    assert_has(&quarantine_of(&machine), json!({"by": "nodekeeper"}));
}

#[test]
fn accept_and_reboot_end_the_nodes_own_quarantine_and_not_an_operators() {
    let machine = Machine::with_gpus(1);
    enable_repair(&machine, 2);
    let daemon = ready_daemon(&machine);
    break_for_good(&machine);
    await_quarantine(&machine, "automatic");
    machine.run("reboot --reason reseated").exited(0);
    let _daemon = machine.perform_reboot(1, daemon);
    await_release(&machine);

    break_for_good(&machine);
    await_quarantine(&machine, "automatic");
    machine.run("accept").exited(0);
    assert!(quarantine_of(&machine).is_null());

    machine.run("quarantine --reason fan").exited(0);
    machine.run("accept").exited(0);
    assert_has(&quarantine_of(&machine), json!({"reason": "fan"}));
}

#[test]
fn a_reboot_that_was_cancelled_does_not_let_a_later_boot_end_the_quarantine() {
    let machine = Machine::with_gpus(1);
    enable_repair(&machine, 2);
    let daemon = ready_daemon(&machine);
    break_for_good(&machine);
    await_quarantine(&machine, "automatic");
    machine.run("hold --until 1h --reason wait").exited(0);
    machine.run("reboot --reason reseated").exited(0);
    machine.run("reboot --cancel").exited(0);
    machine.run("hold --release").exited(0);
    machine.power_cycle(daemon);
    machine.write("kmsg", "");
    let _daemon = ready_daemon(&machine);
    assert_stays("it is quarantined", A_WHILE, || quarantine_of(&machine).is_object());
}

#[test]
fn a_forced_release_is_not_undone_by_the_same_fault() {
    let machine = Machine::with_gpus(1);
    enable_repair(&machine, 2);
    let daemon = ready_daemon(&machine);
    break_for_good(&machine);
    await_quarantine(&machine, "automatic");
    machine.run("release --force").exited(0);
    assert_has(&machine.history(), json!([{"message": "released", "note": "--force"}]));
    drop(daemon);
    let _daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    assert_stays("it is released", A_WHILE, || quarantine_of(&machine).is_null());
}

#[test]
fn a_rollouts_reboot_does_not_return_a_node_whose_fault_it_only_hides() {
    let machine = Machine::with_gpus(1);
    break_for_good(&machine);
    let daemon = machine.daemon();
    machine.await_status(json!({"health": {"verdict": "not_ready"}}));
    assert!(quarantine_of(&machine).is_null());
    machine.submit(&reboots());
    let _daemon = machine.perform_reboot(1, daemon);
    machine.await_package(json!({"stage": "verify", "state": "complete"}));
    assert_mentions(&quarantine_of(&machine).to_string(), &["a reboot would hide it"]);
}

#[test]
fn an_upgrade_does_not_quarantine_a_node_that_already_needs_an_operator() {
    let machine = Machine::with_gpus(1);
    enable_repair(&machine, 2);
    let daemon = ready_daemon(&machine);
    break_for_good(&machine);
    await_quarantine(&machine, "automatic");
    drop(daemon);
    // An agent from before quarantines left the same journal, without this key.
    machine.edit_json("state/journal.json", |journal| {
        journal.as_object_mut().unwrap().remove("quarantine").unwrap();
    });
    let _daemon = machine.daemon();
    let needs_operator = json!({"waitingCode": "needs_operator"});
    machine
        .await_status(json!({"health": {"verdict": "not_ready"}, "maintenance": needs_operator}));
    assert_stays("it is not quarantined", A_WHILE, || quarantine_of(&machine).is_null());
}
