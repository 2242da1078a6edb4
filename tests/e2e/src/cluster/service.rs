//! A node counts as back only once Kubernetes could use it as before.

use rig::{Cluster, assert_has, assert_mentions, package, wait_until};
use serde_json::json;

use super::{await_queued, await_reason, reboots, start_with};

const NO_NETWORK: &str = "node.kubernetes.io/network-unavailable:NoSchedule";

#[test]
fn a_node_that_returns_with_a_new_taint_keeps_its_slot_until_the_taint_goes() {
    for has_soak in [false, true] {
        let Some(cluster) = Cluster::start() else { return };
        let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
        let _controller = cluster.controller();
        let mut spec = json!({});
        if has_soak {
            spec["strategy"] = json!({"type": "fixed", "soak": "1s"});
            cluster.set_budget(json!({"maxUnavailable": {"count": 1}}));
        }
        let packages = [package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}))];
        start_with(&cluster, &a, &[&b], &packages, spec);
        a.await_trace(2);
        cluster.set_taints("a", &[NO_NETWORK]);
        a.reboot();

        await_reason(&cluster, &a, "returning", &[NO_NETWORK]);
        let view = json!({"holdsSlot": true, "job": null, "waitingCode": "returning"});
        a.await_status(json!({"maintenance": view}));
        cluster.await_rollout("r", json!({"phase": "in_progress", "counts": {"done": 0}}));
        assert!(cluster.holders() == ["a"] && b.trace().is_empty());

        cluster.set_taints("a", &[]);
        b.await_trace(2);
        assert_eq!(cluster.most_cordoned(), 1);
    }
}

#[test]
fn a_node_is_back_once_it_is_ready_under_the_new_boot_and_offers_its_gpus() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let report = |boot: &str, ready: &str, gpus: &str| {
        let status = json!({
            "nodeInfo": {"bootID": boot},
            "conditions": [{"type": "Ready", "status": ready}],
            "allocatable": {"nvidia.com/gpu": gpus},
        });
        cluster.set_node_status("a", status);
    };
    report("boot-", "True", "8");
    cluster.set_taints("a", &["pool:NoSchedule"]);
    start_with(&cluster, &a, &[&b], &reboots("p"), json!({"tolerations": [{"key": "pool"}]}));
    a.perform_reboot(1);

    cluster.await_why("a", &["the kubelet to report since the boot"]);
    report("boot-x", "False", "0");
    cluster.await_why("a", &["the Node to be Ready"]);
    report("boot-x", "True", "7");
    cluster.await_why("a", &["it has 7, and had 8"]);
    await_queued(&cluster, &b, "a");

    // The taint was there at the grant, so it does not keep the node out.
    report("boot-x", "True", "8");
    b.await_trace(2);
}

#[test]
fn verify_checks_skips_the_gpu_count_and_an_operator_can_take_a_node_back_as_it_is() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    let offer =
        |gpus| cluster.set_node_status("a", json!({"allocatable": {"nvidia.com/gpu": gpus}}));
    offer("8");
    cluster.create("r", &reboots("p"), json!({"verify": "checks"}));
    a.await_trace(2);
    assert_mentions(&cluster.fleet("return-to-service a").exited(1).stderr, &["not verified"]);
    offer("4");
    a.reboot();
    cluster.await_complete("r");
    cluster.delete("rollouts", "r");

    cluster.create("s", &reboots("q"), json!({"returnWithin": "6s"}));
    a.await_trace(5);
    offer("2");
    a.reboot();
    await_reason(&cluster, &a, "not_returned", &["agent fleet return-to-service a"]);
    cluster.await_rollout("s", json!({"phase": "halted", "counts": {"lost": 1}}));
    cluster.fleet("return-to-service a").exited(0);
    cluster.await_complete("s");
    assert!(!cluster.is_cordoned("a"));
}

#[test]
fn a_node_that_does_not_return_can_be_set_aside_for_a_reboot() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    let offer =
        |gpus| cluster.set_node_status("a", json!({"allocatable": {"nvidia.com/gpu": gpus}}));
    offer("8");
    cluster.create("r", &reboots("p"), json!({"returnWithin": "6s"}));
    a.await_trace(2);
    offer("7");
    a.reboot();
    await_reason(&cluster, &a, "not_returned", &["agent fleet set-aside a"]);

    a.run("reboot --reason gpu").exited(0);
    cluster.fleet("set-aside a").exited(0);
    a.perform_reboot(2);
    cluster.await_why("a", &["it has 7, and had 8"]);
    assert!(cluster.is_cordoned("a"));
    offer("8");
    cluster.await_complete("r");
    wait_until("the cordon to go", || !cluster.is_cordoned("a"));
}

#[test]
fn a_node_that_waits_for_an_operator_is_skipped_by_a_rollout_that_would_wipe_its_fault() {
    let Some(cluster) = Cluster::start() else { return };
    let host = cluster.host("a");
    host.configure(json!({"repair": {"enabled": true}}));
    let (mut a, mut b) = (cluster.enrol(host), cluster.add_host("b"));
    let _controller = cluster.controller();
    let tainted = json!({"spec": {"taints": [{"key": "nodekeeper.dev/not-ready"}]}});
    a.log_xid(0, 54);
    cluster.await_node("a", tainted.clone());

    cluster.create("r", &reboots("p"), json!({}));
    b.perform_reboot(1);
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1, "ignored": 1}}));
    await_reason(&cluster, &a, "needs_operator", &["gpu.xid", "agent fleet accept a"]);
    assert_has(&cluster.node("a"), tainted);
    assert!(a.trace().is_empty());

    a.run("accept").exited(0);
    a.perform_reboot(1);
    wait_until("the node to catch up", || a.trace().len() == 3 && !cluster.is_cordoned("a"));
}
