//! Other operators that maintain or replace nodes. None of them runs here: each test writes what the
//! operator's source says that it would.

use rig::{Cluster, Host, assert_has, assert_mentions, wait_until};
use serde_json::{Value, json};

use super::{await_reason, fails_until_gate_opens, gated_package};

const UPGRADE_STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
const SKIP_UPGRADE: &str = "nvidia.com/gpu-driver-upgrade.skip";
const NETWORK_STATE: &str = "nvidia.com/ofed-driver-upgrade-state";
const WAS_CORDONED: &str = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable";
const NO_REMEDIATION: &str = "remediation.medik8s.io/exclude-from-remediation";

fn maintenances(namespace: &str) -> String {
    format!("/apis/maintenance.nvidia.com/v1alpha1/namespaces/{namespace}/nodemaintenances")
}

fn define_node_maintenance(cluster: &Cluster) {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "metadata": {"name": "nodemaintenances.maintenance.nvidia.com"},
        "spec": {
            "group": "maintenance.nvidia.com",
            "scope": "Namespaced",
            "names": {"kind": "NodeMaintenance", "plural": "nodemaintenances"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    cluster.api.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    cluster.api.await_object(&maintenances("default"), json!({"items": []}));
}

/// Adds the NodeMaintenance `m` in this phase.
fn add_maintenance(cluster: &Cluster, namespace: &str, node: &str, phase: &str) {
    let maintenance = json!({
        "apiVersion": "maintenance.nvidia.com/v1alpha1",
        "kind": "NodeMaintenance",
        "metadata": {"name": "m"},
        "spec": {"requestorID": "example.com", "nodeName": node},
        "status": {"conditions": [{"type": "Ready", "status": "False", "reason": phase}]},
    });
    cluster.api.send("POST", &maintenances(namespace), maintenance);
}

#[test]
fn nothing_starts_under_a_driver_upgrade_and_no_upgrade_or_remediation_under_a_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.label("a", json!({UPGRADE_STATE: "pod-restart-required", NO_REMEDIATION: "false"}));
    cluster.create("r", &gated_package("p"), json!({"tolerations": [{"operator": "Exists"}]}));
    await_reason(&cluster, &a, "other_tool", &["the GPU operator", "pod-restart-required"]);
    cluster.set_taints("a", &["medik8s.io/drain:NoSchedule"]);
    cluster.label("a", json!({UPGRADE_STATE: "upgrade-done"}));
    await_reason(&cluster, &a, "other_tool", &["medik8s"]);
    cluster.label("a", json!({NETWORK_STATE: "drain-required"}));
    cluster.set_taints("a", &[]);
    await_reason(&cluster, &a, "other_tool", &["the network operator"]);
    cluster.label("a", json!({NETWORK_STATE: "upgrade-required"}));
    await_reason(&cluster, &a, "other_tool", &["the network operator", "upgrade-required"]);
    assert!(a.trace().is_empty() && cluster.most_cordoned() == 0);

    cluster.label("a", json!({"nvidia.com/ofed-driver-upgrade.skip": "true"}));
    a.await_trace(1);
    assert_has(
        &cluster.node("a")["metadata"],
        json!({
            "labels": {SKIP_UPGRADE: "true", NO_REMEDIATION: "true"},
            "annotations": {"karpenter.sh/do-not-repair": "true"},
        }),
    );

    // The GPU operator queues a node that it skips, and takes our cordon for one that must stay.
    let queued = json!({"labels": {UPGRADE_STATE: "upgrade-required"}, "annotations": {WAS_CORDONED: "true"}});
    cluster.patch_node("a", json!({"metadata": queued}));
    a.open_gate();
    cluster.await_complete("r");
    let node = cluster.node("a");
    assert_eq!(node["metadata"]["annotations"], Value::Null);
    assert_eq!(node["metadata"]["labels"][NO_REMEDIATION], "false");
    assert!(node["metadata"]["labels"][SKIP_UPGRADE].is_null() && !cluster.is_cordoned("a"));
}

#[test]
fn our_cordon_and_its_slot_outlast_an_upgrade_that_began_under_it() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, _c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.label("a", json!({SKIP_UPGRADE: "true"}));
    let slow = json!({"metadata": {"finalizers": ["example.com/x"]}});
    let [on_b, on_c] = ["b", "c"].map(|node| cluster.add_pod(node, node, slow.clone()));
    cluster.create("r", &gated_package("p"), json!({}));
    let await_kept = |host: &Host| {
        let command = format!("kubectl uncordon {}", host.name);
        await_reason(&cluster, host, "other_tool", &["the network operator", &command]);
        assert!(cluster.is_cordoned(host.name));
        assert_eq!(cluster.holders(), [host.name]);
    };

    // On a, the upgrade starts during the job.
    a.await_trace(1);
    cluster.label("a", json!({NETWORK_STATE: "pod-restart-required"}));
    a.open_gate();
    await_kept(&a);
    cluster.label("a", json!({NETWORK_STATE: "upgrade-done"}));

    // On b, it starts during the drain, and never ends.
    wait_until("the eviction", || cluster.is_evicted(&on_b));
    cluster.label("b", json!({NETWORK_STATE: "upgrade-failed"}));
    await_kept(&b);
    cluster.kubectl("uncordon b", "").exited(0);
    wait_until("the next node's drain", || cluster.is_evicted(&on_c));
    assert!(b.trace().is_empty());
    assert_eq!(cluster.most_cordoned(), 1);
    // That skip label was not ours.
    assert_eq!(cluster.node("a")["metadata"]["labels"][SKIP_UPGRADE], "true");
}

#[test]
fn an_upgrade_that_was_queued_before_our_cordon_is_told_to_keep_a_failed_node_cordoned() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.label("a", json!({UPGRADE_STATE: "upgrade-required"}));
    cluster.create("r", &fails_until_gate_opens(), json!({"failureLimit": 1}));
    let node =
        cluster.await_node("a", json!({"metadata": {"annotations": {WAS_CORDONED: "true"}}}));
    assert!(node["metadata"]["labels"][SKIP_UPGRADE].is_null() && cluster.is_cordoned("a"));

    a.open_gate();
    cluster.fleet("retry a").exited(0);
    cluster.await_complete("r");
    wait_until("a clean Node", || cluster.node("a")["metadata"]["annotations"].is_null());
}

#[test]
fn neither_a_rollout_nor_a_reboot_starts_under_a_node_maintenance_that_has_begun() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    define_node_maintenance(&cluster);
    add_maintenance(&cluster, "default", "a", "Draining");
    add_maintenance(&cluster, "kube-public", "b", "Ready");
    add_maintenance(&cluster, "kube-system", "c", "Pending");
    let _controller = cluster.controller();
    b.run("reboot --reason test").exited(0);
    await_reason(&cluster, &b, "other_tool", &["the NodeMaintenance kube-public/m"]);
    cluster.create("r", &gated_package("p"), json!({"budget": {"count": 3}}));
    await_reason(&cluster, &a, "other_tool", &["the NodeMaintenance default/m"]);
    c.await_trace(1);
    assert_eq!(cluster.holders(), ["c"]);

    cluster.api.send("DELETE", &format!("{}/m", maintenances("default")), json!({}));
    a.await_trace(1);
    assert_eq!(cluster.holders(), ["c", "a"]);
}

#[test]
fn the_doctor_names_what_may_replace_a_node_that_cannot_be_opted_out() {
    let Some(cluster) = Cluster::start() else { return };
    let rows = || {
        let arguments =
            format!("doctor -o json --kubeconfig={}", cluster.kubeconfig("admin").display());
        let mut rows = cluster.workstation.run(&arguments).json()["checks"].take();
        rows.as_array_mut().unwrap().retain(|row| row["check"] == "replacers");
        rows
    };
    let gke = json!({"cloud.google.com/gke-nodepool": "pool"});
    cluster.add_node("system", json!({"metadata": {"labels": gke}}));
    cluster.label("system", json!({"nodekeeper.dev/ignore": "true"}));
    assert_has(&rows(), json!([{"outcome": "ok"}]));

    cluster.add_node("a", json!({"metadata": {"labels": gke}}));
    cluster.add_node("b", json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": "b"}}}));
    let rows = rows();
    for (row, parts) in [
        (&rows[0], ["GKE", "(1 node: a)", "--no-enable-autorepair"]),
        (&rows[1], ["Cluster API", "(1 node: b)", "skip-remediation"]),
    ] {
        assert_eq!(row["outcome"], "warning");
        assert_mentions(&row.to_string(), &parts);
    }
}
