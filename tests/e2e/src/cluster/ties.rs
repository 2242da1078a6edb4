//! What a node has begun stays tied to it, whatever happens to labels and objects.

use rig::{Cluster, assert_has, package, wait_until};
use serde_json::json;

use super::{
    await_code, await_queued, await_reason, fails_until_gate_opens, reboots, start_with, versioned,
};

#[test]
fn a_diskless_node_stays_failed_though_its_label_goes_and_returns() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &reboots("p"), json!({}));
    a.await_trace(2);
    a.power_off();
    cluster.label("a", json!({"pool": null}));
    a.remove("state");
    // The controller has seen the label go once it has seen this later change.
    cluster.set_taints("a", &["later:NoSchedule"]);
    cluster.await_state(
        "a",
        json!({"spec": {"grant": {"blocked": "the taint later:NoSchedule is not tolerated"}}}),
    );
    cluster.set_taints("a", &[]);

    a.start_agent();
    a.await_package(json!({"name": "p", "failed": true}));
    cluster.label("a", json!({"pool": "gpu"}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    await_reason(&cluster, &a, "job_failed", &["the journal was lost"]);
    a.reboot();
    a.await_status(
        json!({"cluster": {"connected": true}, "maintenance": {"waitingCode": "job_failed"}}),
    );
    assert_eq!(a.trace(), ["p apply", "reboot"]);
}

#[test]
fn a_rollback_takes_over_a_failed_job_whose_node_has_lost_its_label() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "1")], json!({}));
    cluster.await_complete("r");
    cluster.edit("r", json!({"packages": [versioned("p", "bad")]}));
    cluster.await_rollout("r", json!({"phase": "halted"}));

    cluster.label("a", json!({"pool": null}));
    cluster.edit("r", json!({"packages": [versioned("p", "1")]}));
    cluster.await_holders(&[]);
    assert_eq!(a.trace(), ["p 1", "p bad", "p 1"]);
    assert!(!cluster.is_cordoned("a"));
}

#[test]
fn a_fault_in_the_soak_halts_the_rollout_though_the_node_loses_its_label() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let spec = json!({"strategy": {"type": "fixed", "soak": "8s"}});
    start_with(&cluster, &a, &[&b], &[package("p", &["apply"], json!({}))], spec);
    a.await_done();
    a.log_xid(0, 79);
    cluster.await_rollout("r", json!({"phase": "halted"}));

    cluster.label("a", json!({"pool": null}));
    cluster.await_rollout("r", json!({"phase": "halted", "batches": [{"number": 2}]}));
    await_code(&cluster, &a, "soak_fault");
    await_code(&cluster, &b, "halted");
    assert!(b.trace().is_empty());
}

#[test]
fn a_rebooting_node_keeps_its_slot_when_its_node_state_and_the_ledger_are_both_deleted() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let controller = cluster.controller();
    start_with(&cluster, &a, &[&b], &reboots("p"), json!({}));
    a.await_trace(2);
    a.power_off();
    drop(controller);
    cluster.delete("nodestates", "a");
    cluster.delete("slotledgers", "slots");

    let _controller = cluster.controller();
    cluster.await_holders(&["a"]);
    await_queued(&cluster, &b, "a");
    assert!(cluster.is_cordoned("a") && b.trace().is_empty());

    a.start_agent();
    b.await_trace(2);
    assert_eq!((a.trace().len(), cluster.most_cordoned()), (3, 1));
}

#[test]
fn a_failure_counts_and_its_node_stays_out_after_the_node_registers_again() {
    // The operator may act before the agent has reported as the new Node, or after.
    for is_operator_first in [true, false] {
        let Some(cluster) = Cluster::start() else { return };
        let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
        let _controller = cluster.controller();
        start_with(&cluster, &a, &[&b], &fails_until_gate_opens(), json!({}));
        cluster.await_rollout("r", json!({"phase": "halted"}));

        a.agent = None;
        cluster.delete("nodes", "a");
        cluster.add_node("a", json!({}));
        if is_operator_first {
            cluster.fleet("set-aside a").exited(0);
            cluster.await_holders(&[]);
            await_code(&cluster, &b, "halted");
            a.start_agent();
        } else {
            a.start_agent();
            wait_until("the new Node's cordon", || cluster.is_cordoned("a"));
            cluster.fleet("set-aside a").exited(0);
        }

        cluster.await_why("a", &["set aside", "failed in apply"]);
        await_code(&cluster, &b, "halted");
        assert_has(
            &cluster.fleet("slots -o json").json(),
            json!({"slots": [], "setAside": [{"node": "a"}]}),
        );
        assert!(cluster.is_cordoned("a") && b.trace().is_empty());

        a.open_gate();
        b.open_gate();
        cluster.fleet("retry a").exited(0);
        cluster.await_complete("r");
        assert!(!cluster.is_cordoned("a"));
    }
}
