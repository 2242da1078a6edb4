//! GPUs under DRA, MIG and time-slicing. The tests write what NVIDIA's device plugin, its DRA driver
//! and GPU feature discovery would.

use rig::{Cluster, Machine, assert_has, assert_mentions, package, rollout, wait_for};
use serde_json::{Value, json};

use super::{LEDGER, reboots};

const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
const DRIVER: &str = "gpu.nvidia.com";

fn add(cluster: &Cluster, name: &str, labels: &Value, resources: &Value) {
    let status = json!({"capacity": resources, "allocatable": resources});
    cluster.add_node(name, json!({"metadata": {"labels": labels}, "status": status}));
}

fn whole(index: usize) -> Value {
    json!({"name": format!("gpu-{index}"), "attributes": {"uuid": {"string": format!("GPU-{index}")}}})
}

fn mig(index: usize, part: usize) -> Value {
    let attributes = json!({
        "uuid": {"string": format!("MIG-{index}-{part}")},
        "parentUUID": {"string": format!("GPU-{index}")},
    });
    json!({"name": format!("gpu-{index}-mig-{part}"), "attributes": attributes})
}

fn publish(cluster: &Cluster, node: &str, generation: u32, devices: impl Iterator<Item = Value>) {
    let pool = json!({"name": node, "generation": generation, "resourceSliceCount": 1});
    let devices: Vec<_> = devices.collect();
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
    let name = format!("{node}-{generation}");
    cluster.api.send("POST", SLICES, json!({"metadata": {"name": name}, "spec": spec}));
}

fn claim(cluster: &Cluster, node: &str, device: &str) {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": DRIVER}});
    let spec = json!({"devices": {"requests": [request]}});
    cluster.api.send("POST", CLAIMS, json!({"metadata": {"name": device}, "spec": spec}));
    let result = json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": device});
    let status = json!({"allocation": {"devices": {"results": [result]}}});
    cluster.api.send("PATCH", &format!("{CLAIMS}/{device}/status"), json!({"status": status}));
}

fn request(cluster: &Cluster, node: &str, resource: &str, amount: u32) {
    let container =
        json!({"name": "c", "image": "none", "resources": {"limits": {resource: amount}}});
    cluster.add_pod(node, node, json!({"spec": {"containers": [container]}}));
}

#[test]
fn nodes_of_eight_gpus_show_eight_however_they_offer_them() {
    let Some(cluster) = Cluster::without_crds() else { return };
    let eight = json!({"nvidia.com/gpu.count": "8"});
    add(&cluster, "dra", &json!({}), &json!({}));
    publish(&cluster, "dra", 1, (10..14).map(whole));
    publish(&cluster, "dra", 2, (0..7).map(whole).chain((0..3).map(|part| mig(7, part))));
    claim(&cluster, "dra", "gpu-0");
    claim(&cluster, "dra", "gpu-7-mig-1");
    let mixed = json!({"nvidia.com/gpu": "2", "nvidia.com/mig-1g.10gb": "28", "nvidia.com/mig-3g.40gb": "4"});
    add(&cluster, "mixed", &eight, &mixed);
    request(&cluster, "mixed", "nvidia.com/mig-3g.40gb", 3);
    add(&cluster, "sliced", &eight, &json!({"nvidia.com/gpu": "32"}));
    request(&cluster, "sliced", "nvidia.com/gpu", 1);
    add(
        &cluster,
        "renamed",
        &eight,
        &json!({"nvidia.com/gpu": "0", "nvidia.com/gpu.shared": "16"}),
    );
    let on_gke = json!({"cloud.google.com/gke-max-shared-clients-per-gpu": "3"});
    add(&cluster, "gke", &on_gke, &json!({"nvidia.com/gpu": "24"}));

    let devices = |kind, count, free| json!({"kind": kind, "count": count, "free": free});
    let row = |name, gpus, devices| json!({"name": name, "physicalGpus": 8, "gpus": gpus, "devices": devices});
    let nodes = [
        row("dra", 0, vec![devices("dra", 8, 6)]),
        row("mixed", 2, vec![devices("gpu", 2, 2), devices("mig", 32, 29)]),
        row("sliced", 32, vec![devices("share", 32, 31)]),
        row("renamed", 0, vec![devices("share", 16, 16)]),
        row("gke", 24, vec![devices("share", 24, 24)]),
    ];
    let totals = json!({"physicalGpus": 40, "usablePhysicalGpus": 40, "gpus": 58, "freeGpus": 57});
    let report = cluster.fleet("nodes -o json").exited(0).json();
    assert_has(&report, json!({"nodes": nodes, "totals": totals}));
    assert_mentions(
        &cluster.fleet("nodes").stdout,
        &["2 + 29/32 MIG devices", "40 GPUs, 40 usable, 8 + 71/72 shares + 29/32 MIG devices free"],
    );
}

#[test]
fn whole_gpus_are_not_taken_for_shares_when_half_of_them_are_lost() {
    let Some(cluster) = Cluster::start() else { return };
    add(&cluster, "a", &json!({"nvidia.com/gpu.count": "4"}), &json!({"nvidia.com/gpu": "4"}));
    let mut a = cluster.host_on("a", Machine::with_gpus(2));
    a.start_agent();
    cluster.await_state("a", json!({"status": {"gpus": 2}}));
    let row = json!({"physicalGpus": 2, "devices": [{"kind": "gpu", "count": 4}]});
    assert_has(&cluster.fleet("nodes -o json").exited(0).json()["nodes"][0], row);
}

#[test]
fn only_the_agent_can_count_the_gpus_under_the_single_mig_strategy_and_a_plan_uses_its_count() {
    let Some(cluster) = Cluster::start() else { return };
    let labels =
        json!({"nvidia.com/gpu.count": "14", "nvidia.com/gpu.product": "NVIDIA-H100-MIG-1g.10gb"});
    add(&cluster, "a", &labels, &json!({"nvidia.com/gpu": "14"}));
    let row = || cluster.fleet("nodes -o json").exited(0).json()["nodes"][0].take();
    assert_eq!(row()["physicalGpus"], Value::Null);
    assert_has(&row(), json!({"devices": [{"kind": "mig", "count": 14}]}));
    assert_mentions(&cluster.fleet("nodes").stderr, &["leave out 1 node", "(a)"]);

    let mut a = cluster.host_on("a", Machine::with_gpus(2));
    a.start_agent();
    cluster.await_state("a", json!({"status": {"gpus": 2}}));
    assert_eq!(row()["physicalGpus"], 2);

    let draining = |version| [package("p", &["apply"], json!({"version": version, "drain": true}))];
    let controller = cluster.controller();
    cluster.create("r", &draining("1"), json!({}));
    cluster.await_complete("r");
    drop(controller);
    let mut timings = cluster.api.get(LEDGER)["spec"]["timings"].take();
    timings[0]["seconds"] = json!([3600]);
    cluster.api.send("PATCH", LEDGER, json!({"spec": {"timings": timings}}));
    cluster.workstation.write("plan.yaml", rollout("r", &draining("2")).to_string());
    assert_mentions(&cluster.fleet("plan -f plan.yaml").exited(0).stdout, &["2.0 GPU-hours"]);
}

#[test]
fn a_node_with_no_agent_is_a_problem_however_it_offers_its_gpus() {
    let Some(cluster) = Cluster::start() else { return };
    let _a = cluster.add_host("a");
    let await_outcome = |outcome: &str| {
        wait_for(outcome, || {
            let doctor =
                format!("doctor -o json --kubeconfig={}", cluster.kubeconfig("admin").display());
            let report = cluster.workstation.run(&doctor).json();
            let rows = report["checks"].as_array().unwrap();
            let is_it = |row: &Value| row["check"] == "agents" && row["outcome"] == outcome;
            if rows.iter().any(is_it) { Ok(()) } else { Err(report.to_string()) }
        });
    };
    cluster.add_node("b", json!({}));
    await_outcome("warning");
    publish(&cluster, "b", 1, (0..8).map(whole));
    await_outcome("problem");
    cluster.kubectl("delete resourceslice b-1", "").exited(0);
    await_outcome("warning");
    cluster.set_node_status("b", json!({"capacity": {"nvidia.com/mig-1g.10gb": "56"}}));
    await_outcome("problem");
}

#[test]
fn a_node_is_back_only_once_it_offers_its_mig_devices_and_its_dra_gpus_again() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let offer_mig = |devices| {
        cluster.set_node_status("a", json!({"allocatable": {"nvidia.com/mig-1g.10gb": devices}}));
    };
    offer_mig("14");
    publish(&cluster, "a", 1, (2..4).map(whole));
    let _controller = cluster.controller();
    cluster.create("r", &reboots("p"), json!({}));
    a.await_trace(2);

    // A reboot undoes the MIG layout, and a kubelet that starts deletes its node's slices.
    offer_mig("0");
    cluster.kubectl("delete resourceslice a-1", "").exited(0);
    a.reboot();
    cluster.await_why("a", &["it has 0, and had 16"]);
    offer_mig("14");
    cluster.await_why("a", &["it has 14, and had 16"]);
    assert!(cluster.is_cordoned("a"));
    publish(&cluster, "a", 2, (2..4).map(whole));
    cluster.await_complete("r");
}
