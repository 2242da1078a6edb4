//! A Rollout's phase and conditions around a soak and a selector, and the counts of nodes.

use rig::{Cluster, await_metric_where};
use serde_json::{Value, json};

use super::{controller, needs_no_drain};

fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason})
}

/// Ends the soak of the one batch, as the passing of time would.
fn end_soak(cluster: &Cluster) {
    let path = "/spec/batches/0/soakEnds";
    let patch = json!([{"op": "replace", "path": path, "value": "2020-01-01T00:00:00Z"}]);
    let command = "patch slotledger slots --type=json --patch-file=input";
    cluster.kubectl(command, &patch.to_string()).exited(0);
}

#[test]
fn a_tainted_node_blocks_a_rollout_only_once_nothing_else_is_left() {
    let Some(cluster) = Cluster::start() else { return };
    let _hosts = ["a", "b", "c"].map(|name| cluster.add_host(name));
    cluster.set_taints("c", &["theirs:NoSchedule"]);
    let _controller = cluster.controller();
    cluster.create("r", &needs_no_drain(), json!({"strategy": {"type": "fixed", "soak": "1h"}}));
    for (done, waiting) in [(1, 1), (2, 0)] {
        let counts = json!({"done": done, "waiting": waiting, "blocked": 1, "inProgress": 0});
        let status = cluster.await_rollout("r", json!({"counts": counts}));
        assert_eq!(status["phase"], "waiting");
        end_soak(&cluster);
    }
    let not_soaked = condition("Soaked", "False", "NotComplete");
    cluster.await_rollout("r", json!({"phase": "blocked", "conditions": [not_soaked]}));

    cluster.set_taints("c", &[]);
    let soaking = [condition("Ready", "True", "Complete"), condition("Soaked", "False", "Soaking")];
    cluster.await_rollout("r", json!({"conditions": soaking}));
    end_soak(&cluster);
    let wait = "wait --for=condition=Soaked --timeout=80s rollouts.nodekeeper.dev/r";
    cluster.kubectl(wait, "").exited(0);
}

#[test]
fn a_selector_that_matches_no_node_says_so() {
    let Some(cluster) = Cluster::start() else { return };
    let _a = cluster.add_host("a");
    let _controller = cluster.controller();
    let selecting = |pool| json!({"nodeSelector": {"matchLabels": {"pool": pool}}});
    cluster.create("r", &needs_no_drain(), selecting("GPU"));
    let none = condition("SelectsNodes", "False", "NoNodeSelected");
    let status = cluster.await_rollout("r", json!({"conditions": [none]}));
    assert!(status["startedAt"].is_null() && status["finishedAt"].is_null(), "{status}");

    cluster.edit("r", selecting("gpu"));
    let all =
        [condition("SelectsNodes", "True", "NodesSelected"), condition("Soaked", "True", "Soaked")];
    let status = cluster.await_rollout("r", json!({"conditions": all, "gpuHours": 0}));
    assert!(status["startedAt"].is_string() && status["finishedAt"].is_string(), "{status}");
}

#[test]
fn a_host_with_no_node_is_counted_by_its_verdict() {
    let Some(cluster) = Cluster::start() else { return };
    let _a = cluster.add_host("a");
    let host = cluster.host("hpc");
    host.configure(json!({"kubernetes": {"heartbeat": "1s"}}));
    let mut host = cluster.add_bare_host(host);
    let controller = controller(&cluster, "");
    await_metric_where(&controller, "controller_nodes{verdict=\"ready\"}", |nodes| nodes > 1.0);
    host.patch_gpu(0, json!({"ecc": 1}));
    host.start_agent();
    await_metric_where(&controller, "controller_nodes{verdict=\"not_ready\"}", |nodes| nodes > 0.0);
    await_metric_where(
        &controller,
        "controller_lost_gpu_seconds_total{cause=\"hardware\"}",
        |lost| lost > 0.0,
    );
    host.agent = None;
    await_metric_where(&controller, "controller_nodes{verdict=\"unknown\"}", |nodes| nodes > 0.0);
    await_metric_where(&controller, "controller_lost_gpu_seconds_total{cause=\"down\"}", |lost| {
        lost > 0.0
    });
}
