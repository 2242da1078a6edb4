//! Tells the API server what the nodes' kubelets would. It starts no container.
//!
//! The user may delete any object meanwhile, so a failed write is dropped and made again later.

use anyhow::{Result, ensure};
use rig::Api;
use serde_json::{Value, json};

use crate::node::Node;

pub fn register(api: &Api, node: &Node, taint: Option<&str>) -> Result<()> {
    let taints = taint.map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let object = json!({
        "metadata": {"name": node.name, "labels": node.labels()},
        "spec": {"taints": taints.as_slice()},
        "status": status(node),
    });
    let (code, answer) = api.request("POST", "/api/v1/nodes", Some(&object))?;
    ensure!(code == 201, "the API server refuses the node: {}", answer["message"]);
    Ok(())
}

pub fn deregister(api: &Api, node: &Node) {
    drop(api.request("DELETE", &format!("/api/v1/nodes/{}", node.name), None));
}

/// Also reports a node that has just shut down, as a kubelet does on its way out.
pub fn report(api: &Api, node: &Node) {
    let path = format!("/api/v1/nodes/{}/status", node.name);
    drop(api.request("PATCH", &path, Some(&json!({"status": status(node)}))));
    api.renew_node_lease(&node.name);
}

fn status(node: &Node) -> Value {
    let (ready, reason) =
        if node.is_on() { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
    let resources = json!({"cpu": "224", "memory": "2Ti", "pods": "110", "nvidia.com/gpu": node.usable_gpus().to_string()});
    json!({
        "conditions": [{"type": "Ready", "status": ready, "reason": reason}],
        "nodeInfo": {"bootID": node.boot_id(), "kubeletVersion": "made-up"},
        "capacity": resources,
        "allocatable": resources,
    })
}

/// On the nodes that are on, marks each pod as running, and removes those that are terminating.
pub fn sync_pods(api: &Api, nodes: &[Node]) {
    let pods = api.get("/api/v1/pods?resourceVersion=0");
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    for pod in pods["items"].as_array().into_iter().flatten() {
        if !nodes.iter().any(|node| node.is_on() && pod["spec"]["nodeName"] == node.name) {
            continue;
        }
        let [namespace, name] =
            ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        if pod["metadata"]["deletionTimestamp"].is_string() {
            drop(api.request("DELETE", &path, Some(&json!({"gracePeriodSeconds": 0}))));
        } else if !rig::has(&pod["status"], &ready) {
            let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
            let mut status = ready.clone();
            status["containerStatuses"] = containers.map(running).collect();
            drop(api.request("PATCH", &format!("{path}/status"), Some(&json!({"status": status}))));
        }
    }
}

fn running(container: &Value) -> Value {
    json!({"name": container["name"], "ready": true, "state": {"running": {}}})
}
