//! A quarantine under the controller.

use nix::sys::signal::Signal;
use rig::{
    Cluster, Host, TRACE, assert_has, assert_mentions, assert_stays, await_metric, http, package,
    wait_until,
};
use serde_json::json;

use super::{
    A_WHILE, applies, await_quarantine, await_release, break_for_good, enable_repair,
    quarantine_of, reboots,
};
use crate::bare_metal::add_switchable_fault;

const ANNOTATION: &str = "nodekeeper.dev/quarantined";

#[track_caller]
fn await_cordon(cluster: &Cluster, node: &str, is_cordoned: bool) {
    wait_until("the cordon to change", || cluster.is_cordoned(node) == is_cordoned);
}

fn is_annotated(cluster: &Cluster, node: &str) -> bool {
    cluster.node(node)["metadata"]["annotations"][ANNOTATION].is_string()
}

fn add_repairing_host(cluster: &Cluster, name: &'static str) -> Host {
    let host = cluster.host(name);
    enable_repair(&host, 1);
    add_switchable_fault(&host);
    cluster.enrol(host)
}

#[test]
fn a_quarantined_node_is_cordoned_skipped_and_counted_as_unavailable() {
    let Some(cluster) = Cluster::start() else { return };
    let controller = cluster.controller_with("--listen=127.0.0.1:0");
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let pod = cluster.add_pod("training", "a", json!({}));
    cluster.fleet("quarantine a nobody --reason fan").exited(1);
    assert_mentions(&cluster.fleet("release a").exited(1).stderr, &["a is not quarantined"]);
    cluster.fleet("quarantine a --reason fan").exited(0);
    await_cordon(&cluster, "a", true);
    await_quarantine(&a, "operator");
    assert_has(&quarantine_of(&a), json!({"by": "admin", "reason": "fan"}));
    let row = json!({"name": "a", "usable": false, "reasons": ["quarantined"]});
    assert_has(&cluster.fleet("nodes -o json").json(), json!({"nodes": [row]}));
    cluster.api.await_object("/api/v1/events", json!({"items": [{"reason": "Quarantined"}]}));
    await_metric(&controller, r#"controller_quarantined{source="operator"}"#, 1);

    cluster.kubectl("uncordon a", "").exited(0);
    await_cordon(&cluster, "a", true);
    cluster.set_budget(json!({"maxUnavailable": {"count": 1}}));
    cluster.await_budget(json!({"unavailable": 1}));
    cluster.create("r", &applies("p"), json!({}));
    cluster.await_why("b", &["is at maxUnavailable (1 of 1: a)"]);
    cluster.delete("budgets", "fleet");
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1, "ignored": 1}}));
    let why = cluster.fleet("why a -o json").json();
    assert_has(&why, json!({"rollouts": [{"code": "quarantined"}], "quarantine": {"by": "admin"}}));

    cluster.create("firmware", &applies("vbios"), json!({"includeQuarantined": true}));
    cluster.await_rollout("firmware", json!({"counts": {"done": 2}}));
    cluster.await_holders(&[]);
    assert!(cluster.is_cordoned("a") && !cluster.is_evicted(&pod));
    assert_eq!(a.trace(), ["vbios apply"]);

    a.run("release").exited(0);
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 2}}));
    await_cordon(&cluster, "a", false);
    assert!(!is_annotated(&cluster, "a"));
    assert_eq!(b.trace(), ["p apply", "vbios apply"]);
}

#[test]
fn a_node_that_is_quarantined_in_mid_job_is_never_uncordoned_after_it() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let mut a = cluster.add_host("a");
    cluster.create("r", &reboots(), json!({}));
    a.await_trace(2);
    let mut versions = cluster.api.watch("/api/v1/nodes");
    a.run("quarantine --reason fan").exited(0);
    a.perform_reboot(1);
    cluster.await_rollout("r", json!({"counts": {"done": 1}}));
    cluster.await_holders(&[]);
    cluster.label("a", json!({"last": "yes"}));
    let reaches_last = versions.any(|node| {
        assert_eq!(node["spec"]["unschedulable"], true);
        node["metadata"]["labels"]["last"].is_string()
    });
    assert!(reaches_last, "the watch ended early");
    cluster.fleet("release a").exited(0);
    await_cordon(&cluster, "a", false);
}

#[test]
fn a_release_in_mid_job_leaves_the_cordon_until_the_node_is_verified() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let mut a = cluster.add_host("a");
    cluster.fleet("quarantine a --reason fan").exited(0);
    await_cordon(&cluster, "a", true);
    cluster.create("r", &reboots(), json!({"includeQuarantined": true}));
    a.await_trace(2);
    cluster.fleet("release a").exited(0);
    await_release(&a);
    assert_stays("it is cordoned", A_WHILE, || cluster.is_cordoned("a"));
    a.perform_reboot(1);
    await_cordon(&cluster, "a", false);
    wait_until("the annotation to go", || !is_annotated(&cluster, "a"));
}

#[test]
fn a_release_leaves_a_cordon_that_someone_else_made() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    // No agent has ever run on this node.
    cluster.add_node("a", json!({"spec": {"unschedulable": true}}));
    cluster.fleet("quarantine a --reason fan").exited(0);
    wait_until("the annotation", || is_annotated(&cluster, "a"));
    cluster.fleet("release a").exited(0);
    wait_until("the annotation to go", || !is_annotated(&cluster, "a"));
    assert!(cluster.is_cordoned("a"));
}

#[test]
fn quarantining_a_lost_node_frees_its_slot_and_lifts_the_halt() {
    let Some(cluster) = Cluster::start() else { return };
    let controller = cluster.controller_with("--listen=127.0.0.1:0");
    let mut a = cluster.add_host("a");
    cluster.create("r", &reboots(), json!({"returnWithin": "3s"}));
    a.await_trace(2);
    a.power_off();
    let mut b = cluster.add_host("b");
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"lost": 1}}));
    cluster.edit("r", json!({"returnWithin": "10s"}));
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"lost": 1}}));
    let counts_as_lost = || http(&controller, "GET /metrics").contains(r#""lost""#);
    wait_until("the alert's metric", counts_as_lost);

    cluster.fleet("quarantine a --reason dead").exited(0);
    b.perform_reboot(1);
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"done": 1, "ignored": 1}}));
    wait_until("the alert's metric to go", || !counts_as_lost());

    a.start_agent();
    await_quarantine(&a, "operator");
    cluster.await_rollout("r", json!({"counts": {"done": 2}}));
    assert_stays("it is cordoned", A_WHILE, || cluster.is_cordoned("a"));
    cluster.fleet("release a").exited(0);
    await_cordon(&cluster, "a", false);
}

#[test]
fn a_failed_job_must_still_be_verified_after_the_release() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let a = cluster.add_host("a");
    let run = r#"test -e "$MACHINE/fixed""#;
    let flaky = json!({"attempts": 1, "drain": true, "stages": {"apply": {"run": run}}});
    cluster.create("r", &[package("p", &[], flaky)], json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    a.run("quarantine --reason disk").exited(0);
    cluster.await_holders(&[]);
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"ignored": 1}}));

    a.run("release").exited(0);
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"failed": 1}}));
    assert!(cluster.is_cordoned("a"));
    a.write("fixed", "");
    cluster.fleet("retry a --reason new-disk").exited(0);
    cluster.await_complete("r");
    await_cordon(&cluster, "a", false);
    assert_has(&a.history(), json!([{"rollout": "r", "by": "admin", "note": "new-disk"}]));
}

#[test]
fn including_quarantined_nodes_is_no_edit_that_reruns_a_failed_step() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let a = cluster.add_host("a");
    let broken = json!({"attempts": 1, "stages": {"apply": {"run": format!("{TRACE}; false")}}});
    cluster.create("r", &[package("p", &[], broken)], json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.edit("r", json!({"includeQuarantined": true}));
    cluster.await_state("a", json!({"spec": {"work": [{"includeQuarantined": true}]}}));
    assert_stays("the step has run once", A_WHILE, || a.trace() == ["p apply"]);
}

#[test]
fn a_node_that_quarantines_itself_in_a_job_does_not_lift_the_halt() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let a = add_repairing_host(&cluster, "a");
    let broken = json!({"attempts": 1, "stages": {"apply": {"run": "false"}}});
    cluster.create("r", &[package("p", &[], broken)], json!({}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    break_for_good(&a);
    await_cordon(&cluster, "a", true);
    let b = cluster.add_host("b");
    cluster.await_why("b", &["halted"]);
    assert_eq!((cluster.holders(), b.trace().len()), (vec!["a".to_owned()], 0));
}

#[test]
fn a_quarantine_outlasts_the_loss_of_any_two_of_its_three_copies() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let mut a = cluster.add_host("a");
    a.run("quarantine --reason fan").exited(0);
    await_cordon(&cluster, "a", true);
    let is_restored = |a: &Host| {
        await_quarantine(a, "operator");
        await_cordon(&cluster, "a", true);
        cluster
            .await_state("a", json!({"status": {"quarantine": {"operator": {"reason": "fan"}}}}));
    };

    a.power_off();
    a.remove("state");
    cluster.delete("nodestates", "a");
    a.start_agent();
    is_restored(&a);

    a.power_off();
    a.remove("state");
    cluster.delete("nodes", "a");
    cluster.add_node("a", json!({}));
    a.start_agent();
    is_restored(&a);

    a.power_off();
    cluster.delete("nodes", "a");
    cluster.delete("nodestates", "a");
    cluster.add_node("a", json!({}));
    a.start_agent();
    is_restored(&a);
}

#[test]
fn a_quarantined_node_that_is_away_for_repair_keeps_its_node_state() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let hosts = ["a", "b"].map(|name| {
        let host = cluster.host(name);
        host.configure(json!({"kubernetes": {"heartbeat": "1s"}}));
        cluster.enrol(host)
    });
    cluster.fleet("quarantine a --reason fan").exited(0);
    await_cordon(&cluster, "a", true);

    for mut host in hosts {
        host.power_off();
        cluster.delete("nodes", host.name);
    }
    let node_states = || cluster.kubectl("get nodestates --output name", "").exited(0).stdout;
    wait_until("the other NodeState to go", || !node_states().contains("/b"));
    assert_stays("its NodeState is there", A_WHILE, || node_states().contains("/a"));
}

#[test]
fn a_quarantine_that_is_made_during_an_outage_reaches_the_cluster_afterwards() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    let a = cluster.add_host("a");
    cluster.signal_api_server(Signal::SIGSTOP);
    a.run("quarantine --reason fan").exited(0);
    cluster.signal_api_server(Signal::SIGCONT);
    await_cordon(&cluster, "a", true);
}

#[test]
fn no_more_nodes_quarantine_themselves_than_the_cap_allows() {
    let Some(cluster) = Cluster::start() else { return };
    let controller = cluster.controller_with("--repair-limit=1 --listen=127.0.0.1:0");
    let [a, b, mut c] = ["a", "b", "c"].map(|name| add_repairing_host(&cluster, name));
    let await_refused = |nodes| await_metric(&controller, "controller_quarantines_refused", nodes);
    break_for_good(&a);
    await_cordon(&cluster, "a", true);
    assert_mentions(&cluster.fleet("release a").exited(1).stderr, &["Xid 54", "--force"]);
    b.write("fault", "bad");
    break_for_good(&c);
    await_refused(2);
    cluster.await_why("b", &["stays in service"]);
    await_release(&b);
    let line = "b has quarantined itself and stays in service";
    wait_until(line, || controller.stderr().contains(line));
    rig::await_paged(&cluster, &controller, "QuarantineLimit", "b");
    assert_eq!(cluster.most_cordoned(), 1);

    // A Rollout that includes quarantined nodes may not wipe the fault of one that is refused.
    cluster.label("c", json!({"only": "c"}));
    let only_c = json!({"matchLabels": {"only": "c"}});
    cluster.create("r", &reboots(), json!({"includeQuarantined": true, "nodeSelector": only_c}));
    cluster.await_rollout("r", json!({"phase": "complete", "counts": {"ignored": 1}}));
    cluster.delete("rollouts", "r");

    // A node whose fault clears no longer waits for room, unless a boot has only hidden it.
    c.power_off();
    c.write("kmsg", "");
    c.start_agent();
    cluster.await_state("c", json!({"status": {"health": {"verdict": "ready"}}}));
    b.write("fault", "");
    await_refused(1);
    // An operator's quarantine takes no room.
    cluster.fleet("quarantine a --reason RMA").exited(0);
    await_cordon(&cluster, "c", true);
    await_quarantine(&c, "automatic");
    await_refused(0);
    assert!(!cluster.is_cordoned("b"));
}

#[test]
fn an_uninstall_leaves_a_quarantined_node_cordoned() {
    let Some(cluster) = Cluster::start() else { return };
    let controller = cluster.controller();
    let a = cluster.add_host("a");
    a.run("quarantine --reason fan").exited(0);
    await_cordon(&cluster, "a", true);
    drop((a, controller));
    assert_mentions(
        &cluster.fleet("uninstall").exited(0).stdout,
        &["is quarantined", "uncordon a"],
    );
    assert!(cluster.is_cordoned("a"));
}
