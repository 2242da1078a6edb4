//! `agent history` as one timeline of a node's faults, commands and changes.

use jiff::Timestamp;
use nix::sys::signal::Signal;
use rig::{Machine, assert_has, package, wait_until};
use serde_json::json;

#[test]
fn an_xid_a_reboot_an_accept_and_two_changes_of_driver_are_all_on_record() {
    let machine = Machine::with_gpus(2);
    machine.configure(json!({"health": {"interval": "200ms"}}));
    let install = |version: &str| {
        machine.apply(&[package("driver", &["apply"], json!({"version": version}))]).exited(0);
    };
    let await_line = |line: &str| wait_until(line, || machine.run("history").stdout.contains(line));
    let daemon = machine.daemon();
    install("570.86");
    // A fault is on record to the second, and is listed ahead of that second's events.
    let installed = Timestamp::now().as_second();
    wait_until("the next second", || Timestamp::now().as_second() > installed);
    machine.log_xid(1, 79);
    await_line("Xid 79");
    machine.run("reboot --reason xid").exited(0);
    let daemon = machine.perform_reboot(1, daemon);
    machine.await_idle();
    await_line("Xid 79 ended");
    machine.run("accept --reason reseated").exited(0);
    install("580.65");
    install("580.82");
    daemon.end_with(Signal::SIGTERM).exited(0);

    let history = machine.run("history").exited(0).stdout;
    let mut rest = history.as_str();
    for line in [
        "gave the slot back: install driver 570.86",
        "Xid 79: the GPU has fallen off the bus",
        "the host rebooted",
        "accepted the hardware as it is",
        "gave the slot back: change driver from 570.86 to 580.65",
        "gave the slot back: change driver from 580.65 to 580.82",
    ] {
        rest = rest.split_once(line).unwrap_or_else(|| panic!("no {line:?} in turn:\n{history}")).1;
    }
    let change = |from, to| json!({"state": "complete", "changes": [{"from": from, "to": to}]});
    let events = json!([
        {"rollout": "accept", "note": "reseated"},
        change("570.86", "580.65"),
        change("580.65", "580.82"),
    ]);
    let faults = json!([{"code": 79, "endedBy": "reboot"}]);
    assert_has(&machine.run("history -o json").json(), json!({"events": events, "faults": faults}));
}
