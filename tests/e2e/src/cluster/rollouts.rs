//! The Rollout as an object: validation, ownership, pausing and deletion.

use nix::sys::signal::Signal;
use rig::{Cluster, assert_mentions, has, merge, package, repository, rollout, wait_until};
use serde_json::json;

use super::{gated_package, start_with};

#[test]
fn the_server_refuses_a_wrong_rollout_and_takes_every_example_for_a_cluster() {
    let Some(cluster) = Cluster::start() else { return };
    let with = |extra| json!({"packages": [package("p", &[], extra)]});
    let cases = [
        (json!({"budget": {"count": 1, "percent": 5}}), "not both"),
        (json!({"budget": {"percent": 101}}), "less than or equal to 100"),
        (json!({"returnWithin": "30"}), "returnWithin"),
        (json!({"tolerations": [{"value": "x"}]}), "needs the operator Exists"),
        (
            json!({"nodeSelector": {"matchExpressions": [{"key": "k", "operator": "In"}]}}),
            "need values",
        ),
        (
            json!({"packages": [package("p", &[], json!({})), package("p", &[], json!({}))]}),
            "Duplicate value",
        ),
        (with(json!({"name": "../x"})), "should match"),
        (with(json!({"version": 1.1})), "must be of type string"),
        (with(json!({"dependsOn": ["p"]})), "depend on itself"),
        (with(json!({"attempts": 0})), "greater than or equal to 1"),
        (with(json!({"interrupt": {"type": "service"}})), "needs services"),
        (with(json!({"stages": {"apply": {}}})), "needs run, check or both"),
        (with(json!({"stage": {}})), "unknown field"),
    ];
    for (spec, cause) in cases {
        let mut document = rollout("r", &[]);
        merge(&mut document["spec"], spec);
        assert_mentions(
            &cluster.kubectl("create -f input", &document.to_string()).exited(1).stderr,
            &[cause],
        );
    }
    let examples = std::fs::read_dir(repository().join("examples")).unwrap();
    for example in examples.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let applied =
            cluster.kubectl("apply -f input", &std::fs::read_to_string(&example).unwrap());
        if example.ends_with(super::admission::EXAMPLE_FOR_ONE_HOST) {
            assert_mentions(&applied.exited(1).stderr, &["source.path"]);
        } else {
            applied.exited(0);
        }
    }
    // `agent apply` accepts the same document, even with the fields that the server has added.
    cluster
        .workstation
        .write("stored.yaml", cluster.kubectl("get rollout hello -o yaml", "").stdout);
    cluster.workstation.run("apply --dry-run -f stored.yaml").exited(0);
}

#[test]
fn a_rollout_that_is_wrong_or_comes_second_for_a_package_blocks_only_itself() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    let cycle = [("p", "q"), ("q", "p")]
        .map(|(name, needs)| package(name, &["apply"], json!({"dependsOn": [needs]})));
    cluster.create("a-cycle", &cycle, json!({}));
    cluster.create("b-owner", &[package("p", &["apply"], json!({}))], json!({}));
    cluster.create("c-second", &[package("p", &["apply"], json!({"version": "2"}))], json!({}));
    let invalid = json!({"type": "Ready", "status": "False", "reason": "InvalidSpec", "observedGeneration": 1});
    assert_mentions(
        &cluster.await_rollout("a-cycle", json!({"conditions": [invalid]})).to_string(),
        &["p -> q -> p"],
    );
    cluster.await_complete("b-owner");
    cluster.await_rollout("c-second", json!({"phase": "blocked"}));
    cluster.await_why("a", &["the older Rollout b-owner owns the package p"]);
    a.await_package(json!({"version": "1"}));

    cluster.edit("b-owner", json!({"packages": cycle}));
    cluster.await_rollout("b-owner", json!({"conditions": [{"reason": "InvalidSpec"}]}));
    cluster.await_why("a", &["b-owner owns the package p"]);

    cluster.delete("rollouts", "b-owner");
    cluster.await_complete("c-second");
    a.await_package(json!({"rollout": "c-second", "version": "2"}));
}

#[test]
fn a_pause_or_a_deletion_starts_nothing_and_lets_the_begun_job_end() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    start_with(&cluster, &a, &[&b], &gated_package("p"), json!({}));
    a.await_trace(1);
    cluster.fleet("pause r").exited(0);
    cluster.await_rollout("r", json!({"phase": "paused"}));
    a.open_gate();
    cluster.await_rollout("r", json!({"phase": "paused", "counts": {"done": 1, "waiting": 1}}));
    cluster.create("s", &[package("q", &["prepare"], json!({}))], json!({"paused": true}));
    cluster.await_rollout("s", json!({"phase": "paused", "counts": {"waiting": 2}}));
    assert_eq!((a.trace().len(), b.trace().len()), (1, 0));

    cluster.fleet("resume r").exited(0);
    b.await_trace(1);
    cluster.delete("rollouts", "r");
    wait_until("the controller to withdraw the work", || {
        !has(&cluster.await_state("b", json!({})), &json!({"spec": {"work": [{"rollout": "r"}]}}))
    });
    cluster.await_state("b", json!({"status": {"job": {"rollout": "r"}}}));
    b.open_gate();
    cluster.await_holders(&[]);
    b.await_package(json!({"name": "p", "state": "complete"}));
    assert!(!cluster.is_cordoned("b"));
    assert_mentions(&cluster.fleet("pause r").exited(1).stderr, &["not found"]);
}

#[test]
fn one_controller_leads_and_a_standby_takes_over() {
    let Some(cluster) = Cluster::start() else { return };
    let leader = cluster.controller();
    wait_until("a leader", || leader.stderr().contains("leading"));
    let standby = cluster.controller();
    wait_until("a standby", || standby.stderr().contains("standing by"));
    cluster.create("r", &[], json!({}));
    cluster.await_complete("r");
    assert!(!standby.stderr().contains("leading"));
    leader.end_with(Signal::SIGTERM).exited(0);
    cluster.create("s", &[], json!({}));
    cluster.await_complete("s");
}
