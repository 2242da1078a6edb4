//! What the controller tells an operator unasked, and what a Rollout's status says of its cost.

mod alerts;
mod conditions;
mod cost;
mod waits;

use rig::{Cluster, Process, TRACE, gated, package};
use serde_json::{Value, json};

/// A controller with metrics, that another can take over from within seconds.
fn controller(cluster: &Cluster, flags: &str) -> Process {
    cluster.controller_with(format!("--lease-duration=4s --listen=127.0.0.1:0 {flags}").trim_end())
}

/// A package that drains, waits for the host's gate, and then fails if its version is `bad`.
fn driver(version: &str) -> [Value; 1] {
    let run = format!("({})\n[ \"$NODEKEEPER_VERSION\" != bad ]", gated());
    let stages = json!({"apply": {"run": run}});
    let extra = json!({"version": version, "drain": true, "attempts": 1, "stages": stages});
    [package("driver", &[], extra)]
}

fn needs_no_drain() -> [Value; 1] {
    [package("sysctl", &[], json!({"stages": {"apply": {"run": TRACE}}}))]
}

/// Takes a field out of the schema of one of our CRDs, which is then as an older release's.
fn drop_from_crd(cluster: &Cluster, plural: &str, part: &str, fields: &[&str]) {
    let parent = format!("/spec/versions/0/schema/openAPIV3Schema/properties/{part}/properties");
    let remove = |field| json!({"op": "remove", "path": format!("{parent}/{field}")});
    let patch: Value = fields.iter().map(remove).collect();
    let command = format!("patch crd {plural}.nodekeeper.dev --type=json --patch-file=input");
    cluster.kubectl(&command, &patch.to_string()).exited(0);
}
