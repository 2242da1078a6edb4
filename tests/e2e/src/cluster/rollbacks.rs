//! Revisions, and what a rollback does and does not wait for.

use rig::{Cluster, assert_has, assert_mentions, package, rollout, wait_for, wait_until};
use serde_json::{Value, json};

use super::{await_code, closed_window, last_grant, versioned};

const REVISIONS: &str = "/apis/nodekeeper.dev/v1alpha1/rolloutrevisions";
const ROLLOUT: &str = "/apis/nodekeeper.dev/v1alpha1/rollouts/r";

/// Waits until this is the latest revision on record, and returns them all.
#[track_caller]
fn await_revision(cluster: &Cluster, number: u64) -> Value {
    wait_for(&format!("revision {number}"), || {
        let listed = cluster.fleet("revisions r -o json");
        let mut report: Value = serde_json::from_str(&listed.stdout).unwrap_or_default();
        let latest = report["revisions"].as_array().and_then(|revisions| revisions.last());
        let is_there = latest.is_some_and(|latest| latest["number"] == number);
        if is_there { Ok(report["revisions"].take()) } else { Err(listed.stderr) }
    })
}

#[test]
fn a_rollback_reaches_only_the_changed_nodes_and_waits_for_no_canary_soak_or_window() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "1")], json!({"budget": {"count": 4}}));
    cluster.await_complete("r");
    assert_mentions(&cluster.fleet("rollback r").exited(1).stderr, &["no earlier revision"]);
    assert_mentions(&cluster.fleet("promote r").exited(1).stderr, &["has no spec.canary"]);

    // Version 2 goes to a and b, and fails on c. By then d has prepared it, and waits for a slot.
    let mut second = versioned("p", "2");
    let run = second["stages"]["apply"]["run"].as_str().unwrap();
    second["stages"]["apply"]["run"] = format!(r#"{run}; test ! -e "$MACHINE/gate""#).into();
    c.open_gate();
    let spec = json!({"packages": [second], "budget": {"count": 1}, "canary": {"count": 1}});
    cluster.edit("r", spec);
    await_code(&cluster, &b, "promotion");
    cluster.fleet("promote r").exited(0);
    cluster.await_rollout("r", json!({"phase": "halted", "counts": {"done": 2, "failed": 1}}));
    cluster.await_state("d", json!({"status": {"job": {"state": "needs_slot"}}}));
    cluster.set_budget(closed_window());
    cluster.edit("r", json!({"paused": true, "strategy": {"type": "fixed", "soak": "1h"}}));
    let grants = last_grant(&cluster);

    let message = cluster.fleet("rollback r").exited(0).stdout;
    assert_mentions(&message, &["r returns to revision 1 (p 1), and is resumed", "your file"]);
    cluster.fleet("watch r").exited(0);
    cluster.await_holders(&[]);
    for changed in [&a, &b, &c] {
        assert_eq!(changed.trace(), ["p 1", "p 2", "p 1"]);
    }
    assert_eq!(d.trace(), ["p 1"]);
    // The failed node has used the slot that it still had.
    assert_eq!(last_grant(&cluster), grants + 2);
    assert_mentions(&cluster.fleet("rollback r").exited(0).stdout, &["already", "--to"]);
    let listed = cluster.fleet("revisions r").stdout;
    assert_mentions(&listed, &["p 2", "withdrawn by 3", "current, rollback to 1"]);

    // The file is applied again, with the withdrawn version still in it.
    c.remove("gate");
    cluster.edit("r", json!({"packages": [second]}));
    let revisions = await_revision(&cluster, 4);
    assert_has(&revisions[3], json!({"rollbackTo": null, "promotion": "awaited"}));
    assert_ne!(revisions[3]["id"], revisions[1]["id"]);
    await_code(&cluster, &a, "window_closed");
    cluster.delete("budgets", "fleet");
    await_code(&cluster, &d, "promotion");
    assert_eq!([&a, &b, &c, &d].map(|host| host.trace().len()), [4, 3, 3, 1]);
}

#[test]
fn an_edit_back_is_a_rollback_that_keeps_the_pause_and_the_budget_and_forgets_earlier_failures() {
    let Some(cluster) = Cluster::start() else { return };
    let [_a, mut b, mut c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let ignore_a = |value: Value| cluster.label("a", json!({"nodekeeper.dev/ignore": value}));
    ignore_a("true".into());
    cluster.create("r", &[versioned("p", "1")], json!({}));
    cluster.await_complete("r");
    let mut second = versioned("p", "2");
    second["interrupt"] = json!({"type": "reboot"});
    cluster.edit("r", json!({"packages": [second]}));
    b.perform_reboot(1);
    // The other node never returns from its reboot.
    c.await_trace(3);
    c.power_off();
    cluster.fleet("set-aside c").exited(0);
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.set_budget(closed_window());
    ignore_a(Value::Null);

    cluster.edit("r", json!({"packages": [versioned("p", "1")], "paused": true}));
    assert_has(&await_revision(&cluster, 3)[2], json!({"rollbackTo": 1}));
    await_code(&cluster, &b, "paused");
    // The node that is set aside is still cordoned.
    cluster.set_budget(json!({"maxUnavailable": {"count": 1}}));
    cluster.fleet("resume r").exited(0);
    await_code(&cluster, &b, "max_unavailable");
    cluster.set_budget(json!({"maxUnavailable": {"count": 2}}));
    cluster.await_rollout("r", json!({"phase": "waiting", "counts": {"done": 1}}));
    assert_eq!(b.trace(), ["p 1", "p 2", "reboot", "p 1"]);
    // This node never had the withdrawn version, so for it the Rollout is an ordinary one.
    cluster.await_why("a", &["waiting for a window"]);

    c.start_agent();
    cluster.await_rollout("r", json!({"counts": {"done": 2, "waiting": 1}}));
    assert_eq!(c.trace().last().unwrap(), "p 1");
}

#[test]
fn a_node_that_a_bad_version_left_without_gpus_takes_the_rollback_once_it_is_set_aside() {
    let Some(cluster) = Cluster::start() else { return };
    let (mut a, b) = (cluster.add_host("a"), cluster.add_host("b"));
    let _controller = cluster.controller();
    let offer =
        |gpus| cluster.set_node_status("a", json!({"allocatable": {"nvidia.com/gpu": gpus}}));
    offer("8");
    cluster.create("r", &[versioned("p", "1")], json!({"returnWithin": "6s"}));
    cluster.await_complete("r");
    let mut second = versioned("p", "2");
    second["interrupt"] = json!({"type": "reboot"});
    cluster.edit("r", json!({"packages": [second]}));
    a.await_trace(3);
    offer("0");
    a.reboot();
    await_code(&cluster, &a, "not_returned");
    cluster.fleet("set-aside a").exited(0);
    cluster.await_holders(&[]);

    cluster.fleet("rollback r").exited(0);
    a.await_trace(4);
    offer("8");
    cluster.await_complete("r");
    assert_eq!(a.trace(), ["p 1", "p 2", "reboot", "p 1"]);
    assert_eq!(b.trace(), ["p 1"]);
}

#[test]
fn a_rollback_asks_where_to_go_if_the_revision_before_has_the_same_version() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "1")], json!({}));
    await_revision(&cluster, 1);
    let mut bad = versioned("p", "bad");
    cluster.edit("r", json!({"packages": [bad]}));
    await_revision(&cluster, 2);
    bad["timeout"] = "2h".into();
    cluster.edit("r", json!({"packages": [bad], "paused": true}));
    await_revision(&cluster, 3);

    assert_mentions(&cluster.fleet("rollback r").exited(1).stderr, &["revision 2", "--to"]);
    assert_eq!(cluster.api.get(ROLLOUT)["spec"]["paused"], true);
    assert_mentions(&cluster.fleet("rollback r --to 1").exited(0).stdout, &["(p 1)"]);
}

#[test]
fn a_rollback_after_a_failed_fix_does_not_return_to_the_first_failure_unasked() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "1")], json!({}));
    cluster.await_complete("r");
    for (runs, fix) in [(2, "first"), (3, "second")] {
        let mut bad = versioned("p", "bad");
        bad["env"] = json!({"FIX": fix});
        cluster.edit("r", json!({"packages": [bad]}));
        a.await_trace(runs);
        cluster.await_rollout("r", json!({"phase": "halted"}));
    }
    let revisions = await_revision(&cluster, 3);
    assert_eq!([0, 1].map(|index| &revisions[index]["halted"]), [false, true]);
    let refusal = cluster.fleet("rollback r").exited(1).stderr;
    assert_mentions(&refusal, &["revision 2 (p bad) had halted r too", "--to"]);
    cluster.fleet("rollback r --to 1").exited(0);
    cluster.await_complete("r");
    assert_eq!(a.trace(), ["p 1", "p bad", "p bad", "p 1"]);
}

#[test]
fn ten_revisions_are_kept_with_their_packages_and_go_with_their_rollout() {
    let Some(cluster) = Cluster::with_scheduler() else { return };
    let _controller = cluster.controller();
    let large = |version: u64| {
        let mut package = versioned("p", &version.to_string());
        package["config"] = json!({"file": "x".repeat(500 << 10)});
        package
    };
    cluster.create("r", &[large(1)], json!({}));
    for number in 2..=12 {
        await_revision(&cluster, number - 1);
        cluster.edit("r", json!({"packages": [large(number)]}));
    }
    await_revision(&cluster, 12);
    let stored = || cluster.api.get(REVISIONS)["items"].as_array().unwrap().clone();
    wait_until("the oldest to go", || stored().len() == 10);
    assert_mentions(&cluster.fleet("rollback r --to 2").exited(1).stderr, &["no revision 2"]);
    let path = format!("{REVISIONS}/{}", stored()[0]["metadata"]["name"].as_str().unwrap());
    let edit = json!({"spec": {"packages": "[]"}});
    assert_eq!(cluster.api.request("PATCH", &path, Some(&edit)).unwrap().0, 422);

    // A Rollout that is not valid has no revision of its own, and can be rolled back all the same.
    let cycle = [("p", "q"), ("q", "p")]
        .map(|(name, needs)| package(name, &["apply"], json!({"dependsOn": [needs]})));
    cluster.edit("r", json!({"packages": cycle}));
    cluster.await_rollout("r", json!({"conditions": [{"reason": "InvalidSpec"}]}));
    let mut file = rollout("r", &[large(3)]);
    file["spec"]["nodeSelector"] = json!({"matchLabels": {"pool": "gpu"}});
    cluster.workstation.write("r.json", file.to_string());
    assert_mentions(&cluster.fleet("plan -f r.json").stdout, &["a rollback to revision 3"]);
    cluster.fleet("rollback r --to 3").exited(0);
    assert_has(&cluster.api.get(ROLLOUT)["spec"]["packages"], json!([large(3)]));
    assert_has(&await_revision(&cluster, 13), json!([{"number": 13, "rollbackTo": 3}]));

    cluster.delete("rollouts", "r");
    cluster.create("r", &[versioned("p", "1")], json!({}));
    assert_eq!(await_revision(&cluster, 1).as_array().unwrap().len(), 1);
    wait_until("the earlier Rollout's to go", || stored().len() == 1);
    cluster.edit("r", json!({"packages": [versioned("p", "2")]}));
    assert_has(&await_revision(&cluster, 2)[1], json!({"rollbackTo": null}));
}
