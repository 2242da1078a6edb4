//! Which node goes first, and which Rollout.

use jiff::Timestamp;
use rig::{Cluster, gated, package, wait_until};
use serde_json::json;

use super::gated_package;

#[test]
fn idle_nodes_go_first_and_the_controllers_own_last() {
    let Some(cluster) = Cluster::start() else { return };
    let [own, with_pod, idle] = ["a", "c", "d"].map(|name| cluster.add_host(name));
    let computing = cluster.host("b");
    computing.patch_gpu(0, json!({"values": {"processes": 3}}));
    let computing = cluster.enrol(computing);
    cluster.await_state("b", json!({"status": {"busyGpus": 1}}));
    let pod = cluster.add_pod("job", "c", json!({}));
    cluster.add_pod("ended", "d", json!({"status": {"phase": "Succeeded"}}));
    cluster.workstation.configure(json!({"nodeName": "a"}));
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), json!({}));

    cluster.await_holders(&["d"]);
    cluster.remove_pod("/api/v1/namespaces/default/pods/ended");
    idle.open_gate();
    wait_until("the eviction", || cluster.is_evicted(&pod));
    cluster.remove_pod(&pod);
    for host in [&with_pod, &computing, &own] {
        cluster.await_holders(&[host.name]);
        host.open_gate();
    }
    cluster.await_complete("r");
}

#[test]
fn a_restarted_agent_keeps_its_node_busy_until_it_has_probed() {
    let Some(cluster) = Cluster::start() else { return };
    let host = cluster.host("a");
    host.patch_gpu(0, json!({"values": {"processes": 3}}));
    let mut host = cluster.enrol(host);

    host.power_off();
    host.set_nvml_calls(json!({"init": "hang"}));
    // The new heartbeat marks the status that the restarted agent writes.
    host.configure(json!({"kubernetes": {"heartbeat": "10m"}}));
    host.start_agent();
    cluster.await_state("a", json!({"status": {"heartbeatSeconds": 600, "busyGpus": 1}}));
}

#[test]
fn a_higher_priority_goes_first_on_a_node_and_revokes_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.create(
        "old",
        &[package("old", &[], json!({"stages": {"apply": {"run": gated()}}}))],
        json!({}),
    );
    a.await_trace(1);
    cluster.await_state("b", json!({"status": {"job": {"rollout": "old", "state": "needs_slot"}}}));
    cluster.create("urgent", &[package("urgent", &["apply"], json!({}))], json!({"priority": 1}));
    cluster.await_state("b", json!({"status": {"job": {"rollout": "urgent"}}}));
    assert_eq!(cluster.holders(), ["a"]);
    a.open_gate();
    b.open_gate();
    cluster.await_complete("urgent");
    cluster.await_complete("old");
    assert_eq!(
        [a.trace(), b.trace()],
        [["old apply", "urgent apply"], ["urgent apply", "old apply"]]
    );
}

#[test]
fn after_a_long_pause_an_idle_node_still_goes_before_one_that_cannot_be_drained() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, _b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    cluster.add_pod("loose", "b", json!({"metadata": {"ownerReferences": []}}));
    let _controller = cluster.controller();
    cluster.create("r", &gated_package("p"), json!({}));
    a.await_trace(1);
    let prepared = json!({"status": {"job": {"state": "needs_slot"}}});
    let delivered = ["b", "c"].map(|name| {
        let since = cluster.await_state(name, prepared.clone())["spec"]["work"][0]["since"].take();
        since.as_str().unwrap().parse::<Timestamp>().unwrap()
    });
    cluster.fleet("pause r").exited(0);
    a.open_gate();
    cluster.await_holders(&[]);
    // A node keeps its place in the queue for 10 s after it was given its work.
    let is_old = |since: &Timestamp| Timestamp::now().duration_since(*since).as_secs() > 11;
    wait_until("the work to be old", || delivered.iter().all(is_old));

    cluster.fleet("resume r").exited(0);
    wait_until("the next slot", || !cluster.holders().is_empty());
    assert_eq!(cluster.holders(), ["c"]);
    c.await_trace(1);
}
