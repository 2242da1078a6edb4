//! The chart's values for power cycles.

use rig::{Bmc, Cluster, assert_has, assert_mentions, package, wait_until};
use serde_json::{Value, json};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/nk/deployments/nodekeeper-controller";

fn values(entry: &Value) -> Value {
    json!({"controller": {"power": {"secret": "bmc", "nodes": {"a": entry}}}})
}

#[test]
fn the_charts_config_and_rights_are_enough_for_a_power_cycle() {
    let bmc = Bmc::start();
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let pod = || cluster.api.get(DEPLOYMENT)["spec"]["template"].take();
    assert!(!pod().to_string().contains("power"));
    let entry = bmc.entry(&cluster.workstation);
    cluster.helm("upgrade nodekeeper CHART --values=values", &values(&entry)).exited(0);
    let container = json!({
        "args": ["--power-config=/etc/nodekeeper-power/power.yaml"],
        "volumeMounts": [
            {"name": "power", "mountPath": "/etc/nodekeeper-power"},
            {"name": "secrets", "mountPath": "/secrets"},
        ],
    });
    let volumes = json!([
        {"name": "power", "configMap": {"name": "nodekeeper-power"}},
        {"name": "secrets", "secret": {"secretName": "bmc"}},
    ]);
    assert_has(&pod(), json!({"spec": {"containers": [container], "volumes": volumes}}));
    assert!(pod()["metadata"]["annotations"]["checksum/power"].is_string());

    let map = cluster.api.get("/api/v1/namespaces/nk/configmaps/nodekeeper-power");
    cluster.workstation.write("power.yaml", map["data"]["power.yaml"].as_str().unwrap());
    let _controller = cluster.controller_with("--namespace=nk --power-config=power.yaml");
    let mut a = cluster.add_confined_host("a");
    let reboots = package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}));
    cluster.create("r", &[reboots], json!({"returnWithin": "5s"}));
    cluster.await_state("a", json!({"status": {"waitingCode": "reboot"}}));
    a.power_off();
    wait_until("the Event", || cluster.records().contains("PowerCycled"));
    assert_eq!(bmc.resets(), ["ForceOff", "On"]);

    // The node's own credential can erase neither copy of the record.
    for object in ["nodestate a", "slotledger slots"] {
        let refused = cluster.kubectl(&format!("--kubeconfig=a.kubeconfig delete {object}"), "");
        assert_mentions(&refused.exited(1).stderr, &["Forbidden"]);
    }

    let (mut with_password, mut watching) = (entry.clone(), values(&entry));
    with_password["redfish"]["password"] = "x".into();
    watching["watchOnly"] = true.into();
    for (values, cause) in
        [(values(&with_password), "password"), (watching, "power-cycles no node")]
    {
        let refused = cluster.helm("template CHART --values=values", &values);
        assert_mentions(&refused.exited(1).stderr, &[cause]);
    }
}
