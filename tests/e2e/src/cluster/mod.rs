//! Real agents and the real controller, each test against an API server of its own.

mod admission;
mod agent;
mod agreement;
mod batches;
mod budgets;
mod canaries;
mod changing_fleets;
mod drains;
mod edits;
mod failures;
mod fleet_faults;
mod gpu_counts;
mod honest_views;
mod late_pods;
mod lingering_pods;
mod manifests;
mod neighbours;
mod nodes;
mod order;
mod outages;
mod readiness;
mod reasons;
mod requests;
mod rollbacks;
mod rollouts;
mod service;
mod silence;
mod slots;
mod ties;
mod views;

use jiff::{SignedDuration, Timestamp};
use rig::{Cluster, Host, Machine, TRACE, gated, package, wait_for, wait_until};
use serde_json::{Value, json};

const LEDGER: &str = "/apis/nodekeeper.dev/v1alpha1/slotledgers/slots";
const UNREACHABLE: [&str; 2] =
    ["node.kubernetes.io/unreachable:NoSchedule", "node.kubernetes.io/unreachable:NoExecute"];
const NOT_READY: [&str; 2] =
    ["node.kubernetes.io/not-ready:NoSchedule", "node.kubernetes.io/not-ready:NoExecute"];

/// A package whose one step waits for the host's gate, on a drained node.
fn gated_package(name: &str) -> [Value; 1] {
    [package(name, &[], json!({"drain": true, "stages": {"apply": {"run": gated()}}}))]
}

/// A package that fails on a host until that host's gate is open.
fn fails_until_gate_opens() -> [Value; 1] {
    let run = format!("{TRACE}; test -e \"$MACHINE/gate\"");
    [package("p", &[], json!({"drain": true, "attempts": 1, "stages": {"apply": {"run": run}}}))]
}

fn reboots(name: &str) -> [Value; 1] {
    [package(name, &["apply", "postInterrupt"], json!({"interrupt": {"type": "reboot"}}))]
}

/// A Budget whose only window opens in about twelve hours.
fn closed_window() -> Value {
    let start = (Timestamp::now() + SignedDuration::from_hours(12)).strftime("%H:%M").to_string();
    json!({"windows": [{"start": start, "duration": "1h"}]})
}

/// The number of the latest grant, or 0 before the first.
fn last_grant(cluster: &Cluster) -> u64 {
    cluster.api.get(LEDGER)["spec"]["lastGrant"].as_u64().unwrap_or(0)
}

/// Creates the Rollout `r` so that `first` gets the first slot: the others are ignored until then.
fn start_with(cluster: &Cluster, first: &Host, others: &[&Host], packages: &[Value], spec: Value) {
    let ignore = |value: Value| {
        for host in others {
            cluster.label(host.name, json!({"nodekeeper.dev/ignore": value}));
        }
    };
    ignore("true".into());
    let before = last_grant(cluster);
    cluster.create("r", packages, spec);
    // A short job can take its slot and give it back between two polls.
    wait_until("the first grant", || {
        last_grant(cluster) > before && cluster.holders().iter().all(|node| node == first.name)
    });
    ignore(Value::Null);
}

/// The node has asked for a slot, and the planner refuses it because of `holder`.
#[track_caller]
fn await_queued(cluster: &Cluster, host: &Host, holder: &str) {
    cluster.await_why(host.name, &["waiting", &format!("held by {holder}")]);
    assert!(!cluster.holders().contains(&host.name.to_owned()) && !cluster.is_cordoned(host.name));
}

/// Waits until the one row of `agent fleet why` has this code.
#[track_caller]
fn await_code(cluster: &Cluster, host: &Host, code: &str) {
    await_reason(cluster, host, code, &[]);
}

/// Waits until the one row of `agent fleet why` has this code, and a text with each of `parts`. An
/// agent may report the code first, since it delays a write that changes only the text.
#[track_caller]
fn await_reason(cluster: &Cluster, host: &Host, code: &str, parts: &[&str]) {
    wait_for(&format!("the code {code} with {parts:?} for {}", host.name), || {
        let row =
            cluster.fleet(&format!("why {} -o json", host.name)).json()["rollouts"][0].clone();
        let text = row["reason"].as_str().unwrap_or_default();
        let has_parts = parts.iter().all(|part| text.contains(part));
        if row["code"] == code && has_parts { Ok(()) } else { Err(row.to_string()) }
    });
}

/// A script that adds its package and version to the trace.
const TRACE_VERSION: &str = r#"echo "$NODEKEEPER_PACKAGE $NODEKEEPER_VERSION" >> "$MACHINE/trace""#;

/// A package that drains, and whose version `bad` fails.
fn versioned(name: &str, version: &str) -> Value {
    let run = format!(r#"{TRACE_VERSION}; [ "$NODEKEEPER_VERSION" != bad ]"#);
    let stages = json!({"apply": {"run": run}});
    package(name, &[], json!({"version": version, "drain": true, "attempts": 1, "stages": stages}))
}

/// A host that gives up on `verify` after a second.
fn add_host_with_short_verify(cluster: &Cluster, name: &'static str, gpus: usize) -> Host {
    let host = cluster.host_on(name, Machine::with_gpus(gpus));
    host.configure(
        json!({"maintenance": {"verifyTimeout": "1s"}, "health": {"interval": "300ms"}}),
    );
    cluster.enrol(host)
}
