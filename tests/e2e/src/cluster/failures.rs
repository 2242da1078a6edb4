//! Nodes that fail, stop reporting, are deleted or lose their journal.

use rig::{Cluster, assert_has, assert_mentions, package, wait_until};
use serde_json::json;

use super::{NOT_READY, await_queued, fails_until_gate_opens, gated_package, reboots, start_with};

#[test]
fn a_failed_node_keeps_its_slot_and_halts_the_rollout_until_it_is_retried() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    b.open_gate();
    start_with(&cluster, &a, &[&b], &fails_until_gate_opens(), json!({}));
    let status = cluster
        .await_rollout("r", json!({"phase": "halted", "counts": {"failed": 1, "waiting": 1}}));
    assert_mentions(
        &status["conditions"][0]["message"].to_string(),
        &["a is failed: p 1 failed in apply (exit 1)", "agent fleet retry a"],
    );
    assert_has(
        &cluster.fleet("slots -o json").json(),
        json!({"slots": [{"node": "a", "state": "failed", "code": "job_failed"}]}),
    );
    cluster.api.await_object(
        "/api/v1/events",
        json!({"items": [{"reason": "MaintenanceFailed", "type": "Warning"}]}),
    );
    cluster.fleet("retry b").exited(1);
    assert!(b.trace().is_empty());

    a.open_gate();
    cluster.fleet("retry r").exited(0);
    cluster.await_complete("r");
    assert_eq!((a.trace().len(), cluster.most_cordoned()), (2, 1));
}

#[test]
fn an_edit_takes_over_the_slot_of_the_job_that_it_fixes() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    start_with(&cluster, &a, &[&b], &fails_until_gate_opens(), json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.edit("r", json!({"packages": gated_package("p")}));
    a.await_trace(2);
    await_queued(&cluster, &b, "a");
    assert_has(
        &cluster.fleet("slots -o json").json(),
        json!({"slots": [{"node": "a", "grant": 1}]}),
    );
    a.open_gate();
    b.open_gate();
    cluster.await_complete("r");
}

#[test]
fn within_the_failure_limit_a_node_is_set_aside_and_needs_a_new_slot_to_go_on() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, mut b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let mut packages = fails_until_gate_opens();
    packages[0]["interrupt"] = json!({"type": "reboot"});
    b.open_gate();
    start_with(&cluster, &a, &[&b], &packages, json!({"failureLimit": 1}));
    b.await_trace(2);
    cluster.await_rollout(
        "r",
        json!({"phase": "in_progress", "counts": {"failed": 1, "inProgress": 1}}),
    );
    a.await_status(json!({"maintenance": {"holdsSlot": false, "job": {"failed": true}}}));
    assert!(cluster.is_cordoned("a"));
    assert!(!cluster.node("a")["metadata"]["annotations"].to_string().contains("karpenter"));

    a.open_gate();
    cluster.fleet("retry a").exited(0);
    cluster.await_why("a", &["set aside", "held by b"]);
    assert_eq!(a.trace().len(), 1);
    b.reboot();
    a.await_trace(3);
    a.reboot();
    cluster.await_complete("r");
    assert!(!cluster.is_cordoned("a"));
}

#[test]
fn a_lost_node_keeps_its_slot_until_it_is_set_aside_and_is_uncordoned_when_it_returns() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let packages = [package("p", &["apply"], json!({"interrupt": {"type": "reboot"}}))];
    start_with(&cluster, &a, &[&b], &packages, json!({"returnWithin": "9s"}));
    a.await_trace(2);
    a.power_off();
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"lost": 1}}));
    assert_eq!(cluster.holders(), ["a"]);

    cluster.fleet("set-aside b").exited(1);
    cluster.fleet("set-aside a").exited(0);
    cluster.await_holders(&[]);
    assert_has(&cluster.fleet("slots -o json").json(), json!({"setAside": [{"node": "a"}]}));
    cluster.await_why("b", &["halted"]);
    assert!(cluster.is_cordoned("a"));

    a.start_agent();
    wait_until("the cordon to go", || !cluster.is_cordoned("a"));
    b.await_trace(2);
    assert_eq!(a.trace(), ["p apply", "reboot"]);
}

#[test]
fn a_deleted_node_is_lost_and_a_newcomer_of_its_name_inherits_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    start_with(&cluster, &a, &[&b], &reboots("p"), json!({}));
    a.await_trace(2);
    drop(a);
    cluster.delete("nodes", "a");
    let newcomer = cluster.add_host("a");
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"lost": 1}}));
    cluster.await_why("a", &["lost", "its Node was deleted"]);
    let uid = cluster.node("a")["metadata"]["uid"].take();
    cluster.await_state(
        "a",
        json!({"spec": {"closed": 1, "nodeUid": uid}, "status": {"claim": 0, "underWay": false}}),
    );
    assert_has(&newcomer.status(), json!({"maintenance": {"holdsSlot": false, "job": null}}));
    assert!(!cluster.is_cordoned("a") && newcomer.trace().is_empty() && b.trace().is_empty());

    assert_mentions(&cluster.fleet("set-aside a").exited(0).stdout, &["forgotten"]);
    wait_until("the rollout to go on", || !(newcomer.trace().is_empty() && b.trace().is_empty()));
}

#[test]
fn a_node_that_loses_its_journal_under_a_claim_fails_and_does_not_start_over() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &reboots("p"), json!({"failureLimit": 1}));
    a.await_trace(2);
    // In the second round, the node has already been set aside.
    for _ in 0..2 {
        a.power_off();
        a.remove("state");
        a.start_agent();
        a.await_package(
            json!({"failed": true, "detail": "the journal was lost in the middle of this job"}),
        );
        cluster.await_holders(&[]);
        cluster.await_why("a", &["failed", "set aside", "journal"]);
    }
    assert_eq!(a.trace(), ["p apply", "reboot"]);
    assert!(cluster.is_cordoned("a"));
}

#[test]
fn a_failed_prepare_counts_against_the_rollout_without_a_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create(
        "r",
        &[package(
            "p",
            &["apply"],
            json!({"attempts": 1, "stages": {"prepare": {"run": "false"}}}),
        )],
        json!({}),
    );
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"failed": 1}}));
    assert!(cluster.holders().is_empty());
    cluster.edit("r", json!({"packages": [package("p", &["apply"], json!({}))]}));
    cluster.await_complete("r");
    assert_eq!(a.trace(), ["p apply"]);
}

#[test]
fn a_verified_node_that_kubernetes_never_gets_back_is_lost_and_stays_cordoned() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    start_with(
        &cluster,
        &a,
        &[&b],
        &reboots("p"),
        json!({"returnWithin": "9s", "failureLimit": 1}),
    );
    a.await_trace(2);
    cluster.set_taints("a", &NOT_READY);
    a.reboot();
    b.await_trace(2);
    cluster.await_rollout("r", json!({"counts": {"done": 0, "failed": 1}}));
    assert!(cluster.is_cordoned("a"));
    cluster.set_taints("a", &[]);
    wait_until("the cordon to go", || !cluster.is_cordoned("a"));
}

#[test]
fn a_job_ends_under_the_tolerations_of_its_deleted_rollout() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.set_taints("a", &["pool:NoSchedule"]);
    cluster.create("r", &reboots("p"), json!({"tolerations": [{"key": "pool"}]}));
    a.await_trace(2);
    a.power_off();
    cluster.delete("rollouts", "r");
    wait_until("the work to go", || cluster.await_state("a", json!({}))["spec"]["work"].is_null());
    a.start_agent();
    a.await_done();
    cluster.await_holders(&[]);
}

#[test]
fn a_forgotten_node_that_comes_back_finishes_under_a_new_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &reboots("p"), json!({}));
    a.await_trace(2);
    a.power_off();
    cluster.delete("nodes", "a");
    cluster.fleet("set-aside a").exited(0);
    cluster.delete("nodestates", "a");
    cluster.add_node("a", json!({}));
    a.start_agent();
    a.await_done();
    cluster.await_state("a", json!({"spec": {"closed": 2}}));
    assert_eq!(a.trace(), ["p apply", "reboot", "p post-interrupt"]);
}

#[test]
fn an_old_failure_on_a_dead_node_does_not_halt_the_corrected_rollout() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create(
        "r",
        &[package("p", &[], json!({"attempts": 1, "stages": {"prepare": {"run": "false"}}}))],
        json!({}),
    );
    cluster.await_rollout("r", json!({"phase": "halted"}));
    a.agent = None;
    cluster.edit("r", json!({"packages": [package("p", &["apply"], json!({}))]}));
    cluster.add_host("b").await_trace(1);
}
