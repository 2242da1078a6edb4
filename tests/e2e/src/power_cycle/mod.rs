//! The power cycle of a node that never returns, with real agents, controllers and API servers.

mod command;
mod config;
mod redfish;
mod rules;
mod slurm;

use nix::sys::signal::Signal;
use rig::{BMC_LOGIN, Bmc, Cluster, Host, Process, merge, package, signal, wait_for, wait_until};
use serde_json::{Value, json};

/// A command that notes its node in the trace of the controller's machine.
fn noting_command() -> Value {
    json!({"command": ["sh", "-c", r#"echo "$NODEKEEPER_NODE" >> "$MACHINE/trace""#]})
}

fn reboots() -> Value {
    package("p", &["apply", "postInterrupt"], json!({"interrupt": {"type": "reboot"}}))
}

/// Creates the Rollout `r`, whose nodes may all go at once and are soon lost.
fn roll_out(cluster: &Cluster, package: Value, extra: Value) {
    let mut spec = json!({"returnWithin": "5s", "budget": {"count": 20}});
    merge(&mut spec, extra);
    cluster.create("r", &[package], spec);
}

/// Takes each host down once it has asked for its reboot. They stay down until their agents are started.
fn hang<'a>(cluster: &Cluster, hosts: impl IntoIterator<Item = &'a mut Host>) {
    for host in hosts {
        cluster.await_state(host.name, json!({"status": {"waitingCode": "reboot"}}));
        wait_until("the reboot command", || host.reboots() == 1);
        // A shutdown stops the daemon, which sends a last report.
        let agent = host.agent.as_mut().unwrap();
        signal(agent.pid(), Signal::SIGTERM);
        wait_until("the daemon to stop", || agent.has_ended());
        host.power_off();
    }
}

/// Leaves the hosts hung in the Rollout `r`, with no controller running.
fn hang_in_rollout<'a>(
    cluster: &Cluster,
    hosts: impl IntoIterator<Item = &'a mut Host>,
    spec: Value,
) {
    let controller = cluster.controller();
    roll_out(cluster, reboots(), spec);
    hang(cluster, hosts);
    controller.end_with(Signal::SIGTERM);
}

/// A cluster whose one node, `a`, hangs in its reboot.
fn one_hung_host(spec: Value) -> Option<(Cluster, Host)> {
    let cluster = Cluster::start()?;
    let mut host = cluster.add_host("a");
    hang_in_rollout(&cluster, [&mut host], spec);
    Some((cluster, host))
}

/// Waits until the node is lost, with this code and a reason that has each of `parts`.
#[track_caller]
fn await_lost(cluster: &Cluster, node: &str, code: &str, parts: &[&str]) -> Value {
    wait_for(&format!("{node} to be lost with {code} and {parts:?}"), || {
        let row = cluster.fleet(&format!("why {node} -o json")).json()["rollouts"][0].take();
        let reason = row["reason"].as_str().unwrap_or_default();
        let matches = row["state"] == "lost" && row["code"] == code;
        if matches && parts.iter().all(|part| reason.contains(part)) {
            Ok(row)
        } else {
            Err(row.to_string())
        }
    })
}

/// Waits until the ledger has the node's power cycle in this state.
#[track_caller]
fn await_record(cluster: &Cluster, node: &str, state: &str) {
    let cycles = json!({"recent": [{"node": node, "outcome": {"state": state}}]});
    let ledger = "/apis/nodekeeper.dev/v1alpha1/slotledgers/slots";
    cluster.api.await_object(ledger, json!({"spec": {"powerCycles": cycles}}));
}

#[track_caller]
fn assert_no_password_shows(cluster: &Cluster, controller: &Process) {
    let shown = cluster.records() + &controller.stdout() + &controller.stderr();
    assert!(!shown.contains(Bmc::PASSWORD) && !shown.contains(BMC_LOGIN), "{shown}");
}
