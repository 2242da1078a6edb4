//! Real agents and the real controller, each test against an API server of its own.

mod agent;
mod batches;
mod budgets;
mod drains;
mod failures;
mod nodes;
mod order;
mod readiness;
mod requests;
mod rollouts;
mod slots;
mod views;

use serde_json::{Value, json};

use crate::rig::{Cluster, Host, gated, package};

const UNREACHABLE: [&str; 2] =
    ["node.kubernetes.io/unreachable:NoSchedule", "node.kubernetes.io/unreachable:NoExecute"];
const NOT_READY: [&str; 2] =
    ["node.kubernetes.io/not-ready:NoSchedule", "node.kubernetes.io/not-ready:NoExecute"];

/// A package whose one step waits for the host's gate, on a drained node.
fn gated_package(name: &str) -> [Value; 1] {
    [package(name, &[], json!({"drain": true, "stages": {"apply": {"run": gated()}}}))]
}

fn reboots(name: &str) -> [Value; 1] {
    [package(name, &["apply", "postInterrupt"], json!({"interrupt": {"type": "reboot"}}))]
}

/// Creates the Rollout `r` so that `first` gets the first slot: the others are ignored until then.
fn start_with(cluster: &Cluster, first: &Host, others: &[&Host], packages: &[Value], spec: Value) {
    let ignore = |value: Value| {
        for host in others {
            cluster.patch_node(
                host.name,
                json!({"metadata": {"labels": {"nodekeeper.dev/ignore": value}}}),
            );
        }
    };
    ignore("true".into());
    cluster.create("r", packages, spec);
    cluster.await_holders(&[first.name]);
    ignore(Value::Null);
}

/// The node has asked for a slot, and the planner refuses it because of `holder`.
#[track_caller]
fn await_queued(cluster: &Cluster, host: &Host, holder: &str) {
    cluster.await_why(host.name, &["waiting", &format!("held by {holder}")]);
    assert!(!cluster.holders().contains(&host.name.to_owned()) && !cluster.is_cordoned(host.name));
}
