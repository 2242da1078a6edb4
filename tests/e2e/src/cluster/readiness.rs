//! Taints that follow the hardware, and the controller's metrics.

use rig::{Cluster, assert_metric, assert_valid_metrics, await_metric, http, wait_until};
use serde_json::json;

use super::gated_package;

#[test]
fn nodes_that_are_not_ready_are_tainted_up_to_a_cap() {
    let Some(cluster) = Cluster::start() else { return };
    let mut hosts = ["a", "b"].map(|name| cluster.add_host(name));
    let theirs = json!({"key": "theirs", "value": "1", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
    cluster.patch_node("a", json!({"spec": {"taints": [theirs]}}));
    let controller =
        cluster.controller_with("--lease-duration=4s --taint-unready=50% --listen=127.0.0.1:0");
    let ours =
        json!({"spec": {"taints": [{"key": "nodekeeper.dev/not-ready", "effect": "NoSchedule"}]}});
    for host in &mut hosts {
        host.patch_gpu(0, json!({"ecc": 1}));
        host.start_agent();
        cluster.await_node("a", ours.clone());
    }
    await_metric(&controller, r#"controller_nodes{verdict="not_ready"}"#, 2);
    assert!(cluster.node("b")["spec"]["taints"].is_null());
    assert_metric(&controller, "controller_leading", 1);
    assert_valid_metrics(&http(&controller, "GET /metrics"));

    hosts[0].set_gpus(1);
    hosts[0].start_agent();
    cluster.await_node("b", ours);
    assert_eq!(cluster.node("a")["spec"]["taints"], json!([theirs]));

    drop(controller);
    let _controller = cluster.controller();
    wait_until("the taint to go with its flag", || cluster.node("b")["spec"]["taints"].is_null());
}

#[test]
fn a_start_up_taint_is_lifted_once_the_node_is_ready_and_its_rollouts_are_done() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.create("r", &gated_package("p"), json!({}));
    let _controller = cluster.controller_with("--startup-taint=nodekeeper.dev/new");
    let new = json!({"spec": {"taints": [{"key": "nodekeeper.dev/new", "effect": "NoSchedule"}]}});
    cluster.add_node("a", new.clone());
    let mut a = cluster.host("a");
    a.start_agent();
    a.await_trace(1);
    cluster.await_node("a", new);
    a.open_gate();
    wait_until("the taint to go", || cluster.node("a")["spec"] == json!({}));
}
