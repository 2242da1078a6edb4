//! Running a fleet from a workstation, under the roles that the chart ships.

mod picks;
mod remote;
mod roles;
mod story;

use std::fs;

use rig::{Cluster, Finished, Process, package, wait_until};
use serde_json::{Value, json};

const ON_CALL: &str = "pager";
const VIEWER: &str = "watcher";

/// A cluster with the chart, in which [`ON_CALL`] and [`VIEWER`] are users with those roles.
fn cluster_with_roles() -> Option<Cluster> {
    let user = |name| json!([{"kind": "User", "name": name}]);
    let values = json!({"access": {"onCall": user(ON_CALL), "viewers": user(VIEWER)}});
    let cluster = Cluster::with_chart(&values)?;
    for name in [ON_CALL, VIEWER] {
        add_person(&cluster, name);
    }
    // A policy takes a moment to come into force.
    let forged = command("another", json!({"pause": {"rollout": "r"}}));
    wait_until("the policy on commands", || {
        let tried = cluster.kubectl_as(ON_CALL, "create --dry-run=server -f input", &forged);
        tried.stderr.contains("spec.by must be the name")
    });
    Some(cluster)
}

fn add_person(cluster: &Cluster, name: &str) {
    let admin: Value =
        serde_json::from_slice(&fs::read(cluster.kubeconfig("admin")).unwrap()).unwrap();
    cluster.add_user(name, &json!({"token": admin["users"][0]["user"]["token"], "as": name}));
}

fn controller(cluster: &Cluster) -> Process {
    cluster.controller_with("--namespace=nk --lease-duration=4s")
}

#[track_caller]
fn fleet_as(cluster: &Cluster, user: &str, arguments: &str) -> Finished {
    let kubeconfig = cluster.kubeconfig(user);
    cluster.workstation.run(&format!("fleet --kubeconfig={} {arguments}", kubeconfig.display()))
}

#[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
fn command(by: &str, action: Value) -> Value {
    json!({
        "apiVersion": "nodekeeper.dev/v1alpha1",
        "kind": "FleetCommand",
        "metadata": {"generateName": "c"},
        "spec": {"by": by, "action": action, "timeoutSeconds": 60},
    })
}

/// A package whose one step runs `script`, once, on a drained node.
fn running(script: &str) -> [Value; 1] {
    [package("p", &[], json!({"drain": true, "attempts": 1, "stages": {"apply": {"run": script}}}))]
}
