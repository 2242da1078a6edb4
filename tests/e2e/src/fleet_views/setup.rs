//! The page's server, and nodes whose reports a test writes itself.

use rig::{Cluster, Process, address, merge, wait_until};
use serde_json::{Value, json};

pub const NODE_STATES: &str = "/apis/nodekeeper.dev/v1alpha1/nodestates";

pub struct Ui {
    pub process: Process,
    pub address: String,
}

impl Ui {
    pub fn start(cluster: &Cluster, user: &str) -> Self {
        Self::start_at(cluster, user, "127.0.0.1:0")
    }

    pub fn start_at(cluster: &Cluster, user: &str, listen: &str) -> Self {
        let kubeconfig = cluster.kubeconfig(user);
        let arguments = format!("fleet ui --listen={listen} --kubeconfig={}", kubeconfig.display());
        let process = cluster.workstation.start(&arguments);
        Self { address: address(&process), process }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}

/// Adds a node that has reported 8 healthy GPUs, unless `extra` says otherwise. It has no agent.
pub fn add_reported(cluster: &Cluster, name: &str, rack: &str, extra: Value) {
    cluster.add_node(name, json!({"metadata": {"labels": {"rack": rack}}}));
    let state = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "NodeState", "metadata": {"name": name}, "spec": {}});
    cluster.api.send("POST", NODE_STATES, state);
    let mut status = json!({
        "nodeUid": cluster.node(name)["metadata"]["uid"],
        "heartbeatSeconds": 3600,
        "gpus": 8,
        "health": {"verdict": "ready", "findings": []},
    });
    merge(&mut status, extra);
    report(cluster, name, &status);
}

pub fn report(cluster: &Cluster, name: &str, status: &Value) {
    // The query keeps the rig from sending a strategic merge patch, which a custom resource refuses.
    let path = format!("{NODE_STATES}/{name}/status?fieldManager=test");
    cluster.api.send("PATCH", &path, json!({"status": status}));
}

/// The part of a status that reports one fatal finding.
pub fn unfit(message: &str) -> Value {
    let finding = json!({"check": "gpu.ecc", "device": "0000:1a:00.0", "severity": "fatal", "action": "inspect", "message": message});
    json!({"health": {"verdict": "not_ready", "findings": [finding]}})
}

/// Lets `viewer` list and watch the kinds that the views cannot do without, and nothing else.
pub fn let_viewer_read(cluster: &Cluster) {
    let kinds = "nodes,nodestates,rollouts,budgets,slotledgers";
    cluster
        .kubectl(&format!("create clusterrole reads --verb=list,watch --resource={kinds}"), "")
        .exited(0);
    cluster.bind("viewer", "reads");
    let asking = "auth can-i list nodes --as=viewer";
    wait_until("the role", || cluster.kubectl(asking, "").code == Some(0));
}
