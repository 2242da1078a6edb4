//! The agent and the controller never wait for each other.

use rig::{Cluster, TRACE, assert_has, assert_mentions, gated, package, wait_until};
use serde_json::json;

use super::{
    add_host_with_short_verify, await_code, await_reason, fails_until_gate_opens, reboots,
    start_with, versioned,
};

#[test]
fn a_node_that_was_set_aside_for_a_missing_gpu_completes_by_itself_once_it_is_fixed() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = add_host_with_short_verify(&cluster, "a", 2);
    let _controller = cluster.controller();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": TRACE, "check": "true"}}});
    cluster.create("r", &[package("p", &[], extra)], json!({}));
    a.await_trace(2);
    a.power_off();
    a.set_gpus(1);
    a.start_agent();
    await_code(&cluster, &a, "hardware_lost");
    cluster.fleet("set-aside a").exited(0);
    a.await_status(json!({"maintenance": {"holdsSlot": false}}));

    a.power_off();
    a.set_gpus(2);
    a.start_agent();
    cluster.await_complete("r");
    wait_until("the cordon to go", || !cluster.is_cordoned("a"));
    assert_eq!(a.trace(), ["p apply", "reboot"]);
}

#[test]
fn a_job_that_has_begun_ends_before_an_older_rollout_takes_its_package() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    let selector = json!({"matchLabels": {"pool": "gpu", "rack": "1"}});
    cluster.create("older", &[versioned("p", "2")], json!({"nodeSelector": selector}));
    cluster.create("r", &reboots("p"), json!({}));
    a.await_trace(2);
    a.power_off();
    cluster.fleet("set-aside a").exited(0);
    cluster.await_holders(&[]);
    cluster.label("a", json!({"rack": "1"}));
    cluster.await_rollout("older", json!({"counts": {"selected": 1}}));

    a.start_agent();
    cluster.await_complete("older");
    assert_eq!(a.trace(), ["p apply", "reboot", "p post-interrupt", "p 2"]);
}

#[test]
fn a_job_that_an_xid_has_failed_reboots_under_the_slot_that_it_holds() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = add_host_with_short_verify(&cluster, "a", 1);
    let _controller = cluster.controller();
    cluster.create("r", &reboots("p"), json!({}));
    a.await_trace(2);
    a.power_off();
    a.log_xid(0, 79);
    a.start_agent();
    await_reason(&cluster, &a, "hardware_lost", &["Xid 79", "agent fleet reboot a"]);

    a.run("reboot --reason xid").exited(0);
    a.perform_reboot(2);
    cluster.await_complete("r");
    cluster.await_state("a", json!({"spec": {"closed": 1}, "status": {"claim": 1}}));
    assert_eq!(a.trace(), ["p apply", "reboot", "p post-interrupt", "reboot"]);
}

#[test]
fn a_reboot_that_was_asked_for_before_verify_failed_is_made_under_the_same_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = add_host_with_short_verify(&cluster, "a", 1);
    let _controller = cluster.controller();
    let extra = json!({"stages": {"apply": {"run": gated()}}});
    cluster.create("r", &[package("p", &[], extra)], json!({}));
    a.await_trace(1);
    a.log_xid(0, 79);
    a.run("reboot --reason xid").exited(0);
    a.open_gate();

    a.perform_reboot(1);
    cluster.await_complete("r");
    cluster.await_state("a", json!({"spec": {"closed": 1}, "status": {"claim": 1}}));
    assert_mentions(&a.run("history").stdout, &["a reboot was asked for: xid"]);
    assert_eq!(a.reboots(), 1);
}

#[test]
fn after_a_restore_of_etcd_to_a_slot_that_has_been_closed_a_retry_gets_a_new_grant() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let controller = cluster.controller();
    cluster.create("r", &fails_until_gate_opens(), json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.back_up_etcd();
    cluster.fleet("set-aside a").exited(0);
    a.await_status(json!({"maintenance": {"holdsSlot": false}}));

    drop((controller, a.agent.take()));
    cluster.restore_etcd();
    assert_eq!(cluster.holders(), ["a"]);
    let _controller = cluster.controller();
    a.start_agent();
    a.open_gate();
    a.run("retry").exited(0);
    cluster.await_complete("r");
    cluster.await_state("a", json!({"status": {"claim": 2}}));
}

#[test]
fn a_running_controller_lists_again_after_a_restore_of_etcd() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    // This Lease outlasts the restore.
    let controller = cluster.controller_with("--lease-duration=5m");
    cluster.create("r", &[versioned("p", "1")], json!({}));
    cluster.await_complete("r");
    cluster.back_up_etcd();
    // The restored server takes long to reach the versions that the controller has seen by now.
    for count in 0..500 {
        cluster.label("a", json!({"count": count.to_string()}));
    }
    cluster.edit("r", json!({"packages": [versioned("p", "2")]}));
    cluster.await_complete("r");

    cluster.restore_etcd();
    a.await_trace(3);
    cluster.await_complete("r");
    cluster.edit("r", json!({"packages": [versioned("p", "3")]}));
    cluster.await_complete("r");
    assert_eq!(a.trace(), ["p 1", "p 2", "p 1", "p 3"]);
    assert!(!controller.stderr().contains("lost the Lease"));
}

#[test]
fn documents_that_grow_when_they_are_escaped_both_run_or_are_refused_with_the_cause() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let with_xml = |name: &str, kib: usize| {
        let xml = "<a/>".repeat(kib * 256);
        [package(name, &["apply"], json!({"config": {"topology.xml": xml}}))]
    };
    cluster.create("r", &with_xml("p", 246), json!({}));
    cluster.create("s", &with_xml("q", 246), json!({}));
    let _controller = cluster.controller();
    cluster.await_complete("r");
    cluster.await_complete("s");
    assert_eq!(a.trace(), ["p apply", "q apply"]);

    cluster.create("t", &with_xml("o", 400), json!({}));
    cluster.await_why("a", &["the Rollout t does nothing", "once Kubernetes has escaped"]);
}

#[test]
fn a_number_that_no_ledger_has_given_out_stops_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let annotations = json!({"nodekeeper.dev/cordoned": u64::MAX.to_string()});
    cluster.add_node(
        "no-agent",
        json!({"metadata": {"labels": {"pool": "cpu"}, "annotations": annotations}}),
    );
    cluster.patch_node("b", json!({"metadata": {"annotations": annotations}}));
    let _controller = cluster.controller();
    start_with(&cluster, &a, &[&b], &[versioned("p", "1")], json!({}));
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 2}}));
    assert_has(&cluster.await_state("b", json!({})), json!({"status": {"claim": 2}}));
}
