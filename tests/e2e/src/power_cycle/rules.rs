//! Which nodes get a power cycle, how often, and what becomes of their slots.

use std::time::Duration;

use rig::{
    Bmc, Cluster, assert_mentions, assert_stays, assert_valid_metrics, await_metric, gated, http,
    merge, package, wait_until,
};
use serde_json::{Value, json};

use super::{
    await_lost, await_record, hang, hang_in_rollout, noting_command, one_hung_host, reboots,
    roll_out,
};

/// Longer than the Rollout's `returnWithin`, for which a new leader waits.
const A_WHILE: Duration = Duration::from_secs(8);

fn every_node() -> Value {
    json!({"maxPerHour": 9, "nodes": {"*": noting_command()}})
}

fn patch_status(cluster: &Cluster, node: &str, status: &Value) {
    let patch =
        format!("patch nodestate {node} --subresource=status --type=merge --patch-file=input");
    cluster.kubectl(&patch, &json!({"status": status}).to_string()).exited(0);
}

#[test]
fn a_node_that_stays_away_is_lost_and_no_deleted_object_earns_it_another() {
    let Some((cluster, _a)) = one_hung_host(json!({})) else { return };
    let first = cluster.power_controller(&every_node());
    await_lost(&cluster, "a", "lost", &["was power-cycled"]);
    assert_mentions(&cluster.fleet("slots").stdout, &["was power-cycled"]);
    let saved =
        cluster.await_state("a", json!({"spec": {"powerCycle": {"outcome": {"state": "done"}}}}));
    drop(first);

    cluster.delete("slotledgers", "slots");
    let second = cluster.power_controller(&every_node());
    await_record(&cluster, "a", "done");
    await_lost(&cluster, "a", "lost", &["was power-cycled"]);
    drop(second);

    // An agent can make its NodeState again, and say that it waits for its reboot.
    cluster.delete("nodestates", "a");
    let states = "/apis/nodekeeper.dev/v1alpha1/nodestates";
    let empty = json!({"apiVersion": saved["apiVersion"], "kind": "NodeState", "metadata": {"name": "a"}, "spec": {}});
    cluster.api.send("POST", states, empty);
    patch_status(&cluster, "a", &saved["status"]);
    let _third = cluster.power_controller(&every_node());
    cluster.await_state(
        "a",
        json!({"spec": {"powerCycle": saved["spec"]["powerCycle"], "grant": {}}}),
    );
    await_lost(&cluster, "a", "lost", &["was power-cycled"]);
    assert_stays("it has had one", A_WHILE, || cluster.workstation.trace() == ["a"]);
}

#[test]
fn the_limit_outlasts_the_slot_the_controller_and_the_ledger() {
    let Some(cluster) = Cluster::start() else { return };
    let (mut a, mut b) = (cluster.add_host("a"), cluster.add_host("b"));
    hang_in_rollout(&cluster, [&mut a, &mut b], json!({}));
    let config = json!({"maxPerHour": 1, "nodes": {"*": noting_command()}});
    let first = cluster.power_controller(&config);
    cluster.workstation.await_trace(1);
    let (cycled, refused) =
        if cluster.workstation.trace() == ["a"] { (&mut a, b) } else { (&mut b, a) };
    cycled.start_agent();
    cluster.await_holders(&[refused.name]);
    drop(first);
    cluster.delete("slotledgers", "slots");

    let second = cluster.controller_with("--power-config=power.yaml --listen=127.0.0.1:0");
    let row = await_lost(&cluster, refused.name, "power_cycle_limit", &["maxPerHour"]);
    assert!(row["until"].is_string());
    await_metric(&second, "controller_power_cycle_limit_reached", 1);
    await_metric(&second, r#"controller_power_cycles{state="done"}"#, 1);
    assert_valid_metrics(&http(&second, "GET /metrics"));
    rig::await_paged(&cluster, &second, "PowerCycleLimit", refused.name);
    assert_eq!(cluster.workstation.trace(), [cycled.name]);
}

#[test]
fn a_node_keeps_its_slot_through_its_power_cycle_and_is_set_aside_only_afterwards() {
    let Some(cluster) = Cluster::start() else { return };
    let mut returns = cluster.add_bare_host(cluster.host("returns"));
    let mut stays_away = cluster.add_host("stays-away");
    hang_in_rollout(
        &cluster,
        [&mut returns, &mut stays_away],
        json!({"failureLimit": 2, "returnWithin": "10s"}),
    );
    let _controller = cluster.power_controller(&every_node());
    await_lost(&cluster, "returns", "power_cycle", &["to report by", "was power-cycled"]);
    assert_eq!(cluster.holders().len(), 2);
    returns.start_agent();

    await_lost(&cluster, "stays-away", "lost", &["set aside", "was power-cycled"]);
    cluster.await_rollout("r", json!({"counts": {"done": 1, "lost": 1}}));
    // Only the two first slots were ever granted.
    let ledger = cluster.api.get("/apis/nodekeeper.dev/v1alpha1/slotledgers/slots");
    assert_eq!((&ledger["spec"]["lastGrant"], cluster.workstation.trace().len()), (&json!(2), 2));
}

#[test]
fn a_job_with_a_hold_package_gets_none_even_if_only_its_source_says_so() {
    let Some(cluster) = Cluster::start() else { return };
    let (mut inline, mut sourced) = (cluster.add_host("inline"), cluster.add_host("sourced"));
    cluster.label("sourced", json!({"pool": "other"}));
    let _controller = cluster.power_controller(&every_node());
    let mut flash = reboots();
    merge(&mut flash, json!({"ifKilled": "hold"}));
    roll_out(&cluster, flash, json!({}));
    let manifest = "ifKilled: hold\ninterrupt: {type: reboot}\nstages: {apply: {run: 'true'}}";
    sourced.write("flash/package.yaml", manifest);
    let flash = json!({"name": "q", "version": "1", "source": {"path": sourced.path("flash")}});
    let spec = json!({"returnWithin": "5s", "nodeSelector": {"matchLabels": {"pool": "other"}}});
    cluster.create("s", &[flash], spec);
    hang(&cluster, [&mut inline, &mut sourced]);
    // What the agent has reported outlasts the Rollout.
    cluster.delete("rollouts", "r");

    for node in ["inline", "sourced"] {
        await_lost(&cluster, node, "lost", &["no power cycle", "ifKilled: hold"]);
    }
    wait_until("the Event", || cluster.records().contains("PowerCycleBlocked"));
    assert!(cluster.workstation.trace().is_empty());
}

#[test]
fn a_node_that_falls_silent_in_a_step_gets_none() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.power_controller(&every_node());
    let stages = json!({"apply": {"run": gated()}});
    roll_out(
        &cluster,
        package("p", &[], json!({"interrupt": {"type": "reboot"}, "stages": stages})),
        json!({}),
    );
    a.await_trace(1);
    a.agent = None;
    await_lost(&cluster, "a", "lost", &["did not report that it had asked for a reboot"]);
    assert!(cluster.workstation.trace().is_empty());
}

#[test]
fn each_other_cause_keeps_a_hung_node_from_its_power_cycle_until_it_ends() {
    let Some(cluster) = Cluster::start() else { return };
    let names = ["booted", "held", "old", "unlisted", "shared-1"];
    let mut hosts = names.map(|name| cluster.add_host(name));
    hang_in_rollout(&cluster, &mut hosts, json!({}));
    cluster.set_node_status("booted", json!({"nodeInfo": {"bootID": "boot-x"}}));
    cluster.fleet("hold held --until 1h --reason hands").exited(0);
    patch_status(&cluster, "old", &json!({"job": {"holdsIfKilled": null}}));
    cluster.add_node("shared-2", json!({"metadata": {"labels": {"pool": "other"}}}));
    let (bmc, command) = (Bmc::start(), noting_command());
    let shared = bmc.entry(&cluster.workstation);
    let nodes = json!({"booted": command, "held": command, "old": command, "shared-*": shared});
    let _controller = cluster.power_controller(&json!({"nodes": nodes}));

    let causes = ["another boot", "on hold", "too old", "does not list it", "same Redfish URL"];
    for (node, cause) in names.iter().zip(causes) {
        await_lost(&cluster, node, "lost", &["no power cycle", cause]);
    }
    assert!(cluster.workstation.trace().is_empty() && bmc.state().requests.is_empty());
    cluster.fleet("hold held --release").exited(0);
    await_record(&cluster, "held", "done");
    assert_eq!(cluster.workstation.trace(), ["held"]);
}

#[test]
fn nothing_is_done_while_an_older_crd_drops_the_record() {
    let Some((cluster, _a)) = one_hung_host(json!({})) else { return };
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    let patch = json!([{"op": "remove", "path": format!("{fields}/powerCycles")}]);
    let edit = "patch crd slotledgers.nodekeeper.dev --type=json --patch-file=input";
    cluster.kubectl(edit, &patch.to_string()).exited(0);
    let controller = cluster.power_controller(&every_node());
    wait_until("the warning", || controller.stderr().contains("agent crds"));
    assert!(cluster.workstation.trace().is_empty());
    assert!(!cluster.records().contains("PowerCycleStarted"));

    let crds = cluster.workstation.run("crds").exited(0).stdout;
    cluster.kubectl("replace -f input", &crds).exited(0);
    await_record(&cluster, "a", "done");
    assert_eq!(cluster.workstation.trace(), ["a"]);
}
