//! `agent fleet nodes`, on a cluster where nodekeeper is not installed.

use rig::{Cluster, assert_has, assert_mentions, merge, wait_until};
use serde_json::{Value, json};

fn add(cluster: &Cluster, name: &str, extra: Value) {
    let gpus = json!({"nvidia.com/gpu": "8"});
    let mut node = json!({"status": {"capacity": gpus, "allocatable": gpus}});
    merge(&mut node, extra);
    cluster.add_node(name, node);
}

fn tainted(key: &str, value: Option<&str>, effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "value": value, "effect": effect}]}})
}

fn container_with_gpus(gpus: u32) -> Value {
    json!({"name": format!("c{gpus}"), "image": "none", "resources": {"limits": {"nvidia.com/gpu": gpus}}})
}

#[test]
fn a_node_is_usable_only_if_a_workload_could_be_scheduled_on_it() {
    let Some(cluster) = Cluster::without_crds() else { return };
    add(&cluster, "busy", tainted("nvidia.com/gpu", Some("present"), "NoSchedule"));
    add(&cluster, "control", tainted("node-role.kubernetes.io/control-plane", None, "NoSchedule"));
    add(&cluster, "soft", tainted("anything", None, "PreferNoSchedule"));
    add(&cluster, "pool", tainted("pool", Some("0"), "NoSchedule"));
    add(&cluster, "cordoned", json!({"spec": {"unschedulable": true}}));
    add(&cluster, "down", tainted("node.kubernetes.io/unreachable", None, "NoExecute"));
    add(
        &cluster,
        "sick",
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": "nodekeeper.dev/HardwareReady", "status": "False"}]}}),
    );
    add(
        &cluster,
        "held",
        json!({"metadata": {"annotations": {"nodekeeper.dev/cordoned": "1"}}, "spec": {"unschedulable": true}}),
    );
    cluster.add_pod(
        "train",
        "busy",
        json!({"spec": {"containers": [container_with_gpus(2)], "initContainers": [container_with_gpus(1)]}}),
    );
    cluster.add_pod(
        "done",
        "busy",
        json!({"spec": {"containers": [container_with_gpus(4)]}, "status": {"phase": "Succeeded"}}),
    );

    let out = |name, reasons| json!({"name": name, "usable": false, "reasons": reasons, "gpus": 8, "freeGpus": 0});
    let nodes = json!([
        {"name": "busy", "usable": true, "reasons": [], "gpus": 8, "freeGpus": 6},
        {"name": "control", "usable": true},
        {"name": "soft", "usable": true},
        out("pool", json!(["untolerated_taint"])),
        out("cordoned", json!(["cordoned"])),
        out("down", json!(["not_ready"])),
        out("sick", json!(["hardware"])),
        out("held", json!(["cordoned", "maintenance"])),
    ]);
    let totals = json!({"gpus": 64, "usableGpus": 24, "freeGpus": 22});
    assert_has(
        &cluster.fleet("nodes -o json").exited(0).json(),
        json!({"nodes": nodes, "totals": totals}),
    );
    assert_mentions(
        &cluster.fleet("nodes").stdout,
        &["pool=0:NoSchedule", "64 GPUs, 24 usable, 22 free"],
    );

    // Tolerating everything opens the pool, but not a node that is cordoned or down.
    cluster.workstation.write("all.yaml", "- operator: Exists\n");
    let report = cluster.fleet("nodes --tolerations all.yaml -o json").json();
    let totals = json!({
        "gpus": 64, "usableGpus": 32, "freeGpus": 30, "physicalGpus": 64, "usablePhysicalGpus": 32,
        "devices": [{"kind": "gpu", "count": 64, "free": 30}],
    });
    assert_eq!(report["totals"], totals);
    assert_mentions(&cluster.fleet("slots").exited(1).stderr, &["agent crds"]);

    cluster.kubectl("create clusterrole nodes --verb=list --resource=nodes", "").exited(0);
    cluster.bind("viewer", "nodes");
    wait_until("the role", || {
        cluster.kubectl("auth can-i list nodes --as=viewer", "").code == Some(0)
    });
    let as_viewer =
        format!("fleet nodes -o json --kubeconfig={}", cluster.kubeconfig("viewer").display());
    assert_has(
        &cluster.workstation.run(&as_viewer).exited(0).json(),
        json!({"totals": {"usableGpus": 24, "freeGpus": null}}),
    );
}

#[test]
fn tolerations_come_from_a_file_or_from_the_config_and_its_contexts() {
    let Some(cluster) = Cluster::without_crds() else { return };
    add(&cluster, "bare", tainted("pool", None, "NoSchedule"));
    add(&cluster, "pressed", tainted("node.kubernetes.io/disk-pressure", None, "NoSchedule"));
    add(&cluster, "spot", tainted("spot", Some("false"), "NoSchedule"));
    add(&cluster, "zero", tainted("pool", Some("0"), "NoSchedule"));
    let usable = |arguments: &str| {
        let report = cluster.fleet(&format!("nodes -o json{arguments}")).exited(0).json();
        let nodes =
            report["nodes"].as_array().unwrap().iter().filter(|node| node["usable"] == true);
        nodes.map(|node| node["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let pod = "{containers: [], tolerations: [{key: pool, value: 0}]}";
    let files = [
        ("- {key: pool, value: 0}\r\n- {key: spot, value: false}\r\n".to_owned(), "spot zero"),
        (format!("kind: Pod\nspec: {pod}"), "zero"),
        (
            format!(
                "kind: Service\nspec: {{}}\n---\nkind: Deployment\nspec: {{template: {{spec: {pod}}}}}"
            ),
            "zero",
        ),
        (
            format!(
                "kind: CronJob\nspec: {{jobTemplate: {{spec: {{template: {{spec: {pod}}}}}}}}}"
            ),
            "zero",
        ),
        (format!("kind: DaemonSet\nspec: {{template: {{spec: {pod}}}}}"), "pressed zero"),
        (format!("kind: List\nitems: [{{kind: Pod, spec: {pod}}}]"), "zero"),
        (format!("metadata: {{labels: {{commit: 12e4567}}}}\rspec: {pod}"), "zero"),
        ("kind: Pod\nspec: {containers: [], hostNetwork: null}".to_owned(), ""),
        ("tolerations: []".to_owned(), ""),
    ];
    for (file, expected) in files {
        cluster.workstation.write("file.yaml", &file);
        assert_eq!(usable(" --tolerations file.yaml"), expected, "{file}");
    }
    cluster.workstation.write("file.yaml", "- {key: a}\n- {key: b, operator: Exists, value: c}");
    assert_mentions(
        &cluster.fleet("nodes --tolerations file.yaml").exited(64).stderr,
        &["file.yaml: line 2", "no value"],
    );

    let contexts = json!({"east": {"tolerations": [{"key": "spot", "value": false}]}, "west": {"tolerations": [{"key": "pool"}]}});
    cluster.workstation.configure(
        json!({"fleet": {"tolerations": [{"key": "pool", "value": 0}], "contexts": contexts}}),
    );
    assert_eq!((usable(""), usable(" --context west")), ("spot zero".into(), "bare zero".into()));
}
