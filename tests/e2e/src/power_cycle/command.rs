//! A site's own command.

use rig::{Bmc, Cluster, is_alive, wait_until};
use serde_json::json;

use super::{assert_no_password_shows, await_lost, await_record, hang_in_rollout, one_hung_host};

/// Notes `off`, waits for the gate of the controller's machine, and notes `on`. It prints all the while.
const GATED: &str = r#"cd "$MACHINE"; echo $$ > pid; echo off >> trace
    for _ in $(seq 2400); do [ -e gate ] && break; echo waiting; sleep 0.05; done; echo on >> trace"#;

#[test]
fn a_command_outlives_a_killed_controller_and_is_not_run_again() {
    let Some((cluster, mut a)) = one_hung_host(json!({})) else { return };
    let config = json!({"nodes": {"a": {"command": ["sh", "-c", GATED], "timeout": "3s"}}});
    let first = cluster.power_controller(&config);
    cluster.workstation.await_trace(1);
    drop(first);

    let _second = cluster.power_controller(&config);
    await_lost(&cluster, "a", "lost", &["may have been power-cycled", "has stopped"]);
    cluster.workstation.open_gate();
    cluster.workstation.await_trace(2);
    a.start_agent();
    cluster.await_complete("r");
    assert_eq!(cluster.workstation.trace(), ["off", "on"]);
}

#[test]
fn a_command_that_fails_hangs_or_is_missing_gives_a_reason() {
    let Some(cluster) = Cluster::start() else { return };
    let mut hosts = ["fails", "hangs", "missing"].map(|name| cluster.add_host(name));
    hang_in_rollout(&cluster, &mut hosts, json!({}));
    let fails = r#"echo "$0"; echo "$0" >&2; echo x >> "$MACHINE/failures"; exit 3"#;
    let controller = cluster.power_controller(&json!({"maxPerHour": 3, "nodes": {
        "fails": {"command": ["sh", "-c", fails, Bmc::PASSWORD]},
        "hangs": {"command": ["sh", "-c", GATED], "timeout": "1s"},
        "missing": {"command": ["/no/such/program"]},
    }}));

    await_lost(&cluster, "fails", "power_cycle_failed", &["sh exited with 3", "quarantine fails"]);
    await_lost(&cluster, "missing", "power_cycle_failed", &["cannot run /no/such/program"]);
    await_lost(&cluster, "hangs", "power_cycle_failed", &["within 1s, and is left running"]);
    let command = cluster.workstation.pid("pid");
    assert!(is_alive(command));
    cluster.workstation.open_gate();
    wait_until("the command to end", || !is_alive(command));

    // The command that the reason names frees the slot.
    cluster.fleet("quarantine fails --reason dead").exited(0);
    wait_until("the slot to be freed", || cluster.holders().len() == 2);
    await_record(&cluster, "fails", "failed");
    assert_eq!(cluster.workstation.trace(), ["off", "on"]);
    assert_eq!(cluster.workstation.read("failures"), "x\n");
    assert_no_password_shows(&cluster, &controller);
}
