//! Strategies: batches, their soak, and what a restart or an edit does to them.

use rig::{Cluster, package, wait_until};
use serde_json::json;

use super::gated_package;

#[test]
fn a_batch_ends_before_the_next_begins_through_a_restart_and_an_edit_starts_afresh() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| cluster.add_host(name));
    let controller = cluster.controller();
    cluster.create(
        "r",
        &gated_package("p"),
        json!({"budget": {"count": 4}, "strategy": {"type": "exponential"}}),
    );
    cluster.await_holders(&["a"]);
    cluster.await_why("b", &["the next batch: batch 1, of 1 node, has not ended"]);
    a.open_gate();
    cluster.await_holders(&["b", "c"]);

    drop(controller);
    let _controller = cluster.controller();
    b.open_gate();
    cluster.await_holders(&["c"]);
    cluster
        .await_rollout("r", json!({"counts": {"done": 2}, "batches": [{"number": 2, "nodes": 2}]}));
    cluster.await_why("d", &["batch 2, of 2 nodes, has not ended"]);
    assert!(d.trace().is_empty());
    c.open_gate();
    d.open_gate();
    cluster.await_complete("r");

    a.remove("gate");
    let mut edited = gated_package("p");
    edited[0]["version"] = "2".into();
    cluster.edit("r", json!({"packages": edited}));
    a.await_trace(2);
    cluster.await_rollout(
        "r",
        json!({"counts": {"done": 0, "waiting": 3}, "batches": [{"number": 1, "nodes": 1}]}),
    );
    assert_eq!(cluster.holders(), ["a"]);
}

#[test]
fn a_new_fault_during_the_soak_halts_the_rollout_and_an_old_one_does_not() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    a.set_gpus(2);
    a.patch_gpu(0, json!({"ecc": 1}));
    a.configure(json!({"health": {"interval": "200ms"}}));
    a.start_agent();
    cluster.await_state("a", json!({"status": {"health": {"verdict": "not_ready"}}}));
    let _controller = cluster.controller();
    let spec = json!({"budget": {"count": 2}, "strategy": {"type": "fixed", "soak": "1h"}});
    cluster.create("r", &[package("p", &["apply"], json!({}))], spec);
    cluster.await_why("b", &["batch 1 soaks until"]);
    let row = cluster.fleet("why b -o json").json()["rollouts"][0].take();
    let status = cluster.await_rollout(
        "r",
        json!({"counts": {"done": 1}, "batches": [{"soakEnds": row["until"]}]}),
    );
    assert!(row["code"] == "soak" && row["until"].is_string(), "{row} {status}");
    let done = json!({"name": "r", "state": "done", "reason": null, "code": null, "until": null});
    assert_eq!(cluster.fleet("why a -o json").json()["rollouts"], json!([done]));
    cluster.await_rollout("r", json!({"phase": "waiting", "counts": {"done": 1, "failed": 0}}));

    a.patch_gpu(1, json!({"ecc": 1}));
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"done": 0, "failed": 1}}));
    cluster.await_why("a", &["failed", "a new fault during the soak: gpu.ecc on 0000:1b:00.0"]);
    a.patch_gpu(1, json!({"ecc": 0}));
    cluster.await_rollout("r", json!({"phase": "waiting", "counts": {"done": 1, "failed": 0}}));
    cluster.set_taints("a", &super::UNREACHABLE);
    cluster.await_why("a", &["failed", "during the soak: the node is down"]);
    assert!(b.trace().is_empty());
}

#[test]
fn a_node_that_is_still_draining_at_an_edit_does_not_skip_the_new_ramp() {
    let Some(cluster) = Cluster::start() else { return };
    let hosts = ["a", "b"].map(|name| cluster.add_host(name));
    let pods = ["a", "b"].map(|name| cluster.add_pod(name, name, json!({})));
    let _controller = cluster.controller();
    cluster.create(
        "r",
        &gated_package("p"),
        json!({"budget": {"count": 2}, "strategy": {"type": "fixed", "initialBatch": 2}}),
    );
    wait_until("both drains", || pods.iter().all(|pod| cluster.is_evicted(pod)));
    let mut edited = gated_package("p");
    edited[0]["version"] = "2".into();
    cluster.edit("r", json!({"packages": edited, "strategy": {"initialBatch": 1}}));
    for host in &hosts {
        cluster.await_state(
            host.name,
            json!({"spec": {"displaced": {"reason": "the batches have started afresh"}}}),
        );
    }
    for pod in &pods {
        cluster.remove_pod(pod);
    }
    wait_until("one to start", || hosts.iter().any(|host| !host.trace().is_empty()));
    let other = hosts.iter().find(|host| host.trace().is_empty()).unwrap();
    cluster.await_why(other.name, &["batch 1, of 1 node, has not ended"]);
}
