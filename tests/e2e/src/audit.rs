//! The history as an audit trail: what changed, who ran each command, and why.

use rig::{Machine, Process, assert_has, assert_mentions, gated, package};
use serde_json::json;

#[track_caller]
fn run_as_ops(machine: &Machine, arguments: &str) {
    Process::start(machine.agent(arguments).env("SUDO_USER", "ops")).finish().exited(0);
}

#[test]
fn each_command_is_on_record_with_its_user_and_its_reason() {
    let machine = Machine::with_gpus(1);
    let _daemon = machine.daemon();
    machine.write_rollout(&[package("p", &[], json!({"stages": {"apply": {"run": gated()}}}))]);
    run_as_ops(&machine, "apply -f rollout.yaml --no-wait --reason ticket-1");
    machine.await_trace(1);
    run_as_ops(&machine, "abort --reason ticket-2");
    machine.await_waiting("agent retry");
    machine.open_gate();
    run_as_ops(&machine, "retry --reason ticket-3");
    machine.await_done();
    for command in [
        "accept --reason ticket-4",
        "hold --until 1h --reason demo",
        "reboot --reason ticket-5",
        "reboot --cancel --reason ticket-6",
        "hold --release --reason ticket-7",
        "quarantine --reason ticket-8",
        "release --reason ticket-9",
    ] {
        run_as_ops(&machine, command);
    }

    let history = machine.history();
    let topics = ["apply", "r", "r", "accept", "requested_reboot", "requested_reboot", "hold"];
    for (ticket, topic) in (1..).zip(topics.into_iter().chain(["quarantine"; 2])) {
        let note = format!("ticket-{ticket}");
        assert_has(&history, json!([{"rollout": topic, "by": "ops", "note": note}]));
    }
    assert_mentions(&machine.run("history").stdout, &["released (by ops: ticket-9)"]);
    assert_eq!(machine.anonymous_report().files_with("ticket-"), [""; 0]);
}

#[test]
fn a_job_is_on_record_with_the_versions_from_and_to() {
    let machine = Machine::new();
    machine.apply(&[package("p", &["apply"], json!({}))]).exited(0);
    machine.apply(&[package("p", &["apply"], json!({"version": "2"}))]).exited(0);
    let change = json!({"package": "p", "change": "upgrade", "from": "1", "to": "2"});
    assert_has(&machine.history(), json!([{"state": "complete", "changes": [change]}]));
    assert_mentions(&machine.run("history p").stdout, &["install p 1", "change p from 1 to 2"]);
}
