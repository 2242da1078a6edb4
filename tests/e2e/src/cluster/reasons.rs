//! The reason that is given is the reason, and the command that it names works.

use jiff::{SignedDuration, Timestamp};
use rig::{Cluster, assert_has, assert_mentions, wait_until};
use serde_json::json;

use super::{await_code, await_reason, gated_package, reboots, versioned};

#[test]
fn a_window_is_kept_by_a_node_and_a_controller_whose_clocks_are_five_hours_ahead() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    a.set_clock(5);
    a.start_agent_on_own_clock();
    cluster.workstation.set_clock(5);
    let kubeconfig = cluster.kubeconfig("controller");
    let _controller = (cluster.workstation)
        .start_on_own_clock(&format!("controller --kubeconfig={}", kubeconfig.display()));
    let open_in = |hours: i64| {
        let opens = Timestamp::now() + SignedDuration::from_mins(hours * 60 - 30);
        let window = json!({"start": opens.strftime("%H:%M").to_string(), "duration": "1h"});
        cluster.set_budget(json!({"windows": [window]}));
    };

    // This window is open only by the wrong clocks.
    open_in(5);
    cluster.await_budget(json!({"selected": 1}));
    cluster.create("r", &[versioned("p", "1")], json!({}));
    await_code(&cluster, &a, "window_closed");
    cluster.await_rollout("r", json!({"phase": "waiting"}));
    assert!(a.trace().is_empty());

    open_in(0);
    cluster.await_complete("r");
}

#[test]
fn a_failed_job_whose_rollout_was_deleted_names_a_command_that_frees_the_node() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "bad")], json!({}));
    await_code(&cluster, &a, "job_failed");
    assert_mentions(&cluster.fleet("abandon a").exited(1).stderr, &["would only start it again"]);

    cluster.delete("rollouts", "r");
    await_reason(
        &cluster,
        &a,
        "rollout_deleted",
        &["its Rollout was deleted", "`agent fleet abandon a`"],
    );
    cluster.fleet("abandon a").exited(0);
    cluster.await_holders(&[]);
    assert!(!cluster.is_cordoned("a"));
    a.await_package(json!({"name": "p", "detail": "left unfinished by a job that failed"}));
}

#[test]
fn why_names_the_pause_or_the_invalid_field_that_keeps_an_edit_from_a_node() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.create("r", &[versioned("p", "bad")], json!({}));
    await_code(&cluster, &a, "job_failed");

    cluster.edit("r", json!({"paused": true, "packages": [versioned("p", "1")]}));
    await_reason(&cluster, &a, "paused", &["agent fleet resume r"]);
    cluster.fleet("resume r").exited(0);
    cluster.await_complete("r");

    super::admission::admit_anything(&cluster);
    cluster.edit("r", json!({"returnWithin": "0s"}));
    await_reason(&cluster, &a, "invalid_rollout", &["spec.returnWithin"]);
    cluster.edit("r", json!({"returnWithin": "1h", "drain": {"skip": {"matchLabels": {}}}}));
    await_reason(&cluster, &a, "invalid_rollout", &["skip is empty"]);
}

#[test]
fn during_a_drain_why_and_status_agree_that_the_node_has_the_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.add_pod("slow", "a", json!({}));
    cluster.create("r", &gated_package("p"), json!({}));
    await_code(&cluster, &a, "drain");
    assert!(cluster.fleet("why a -o json").json()["holdsSlotSince"].is_string());
    a.await_status(json!({"maintenance": {"holdsSlot": true, "waitingCode": "drain"}}));

    cluster.fleet("pause r").exited(0);
    cluster.await_holders(&[]);
    assert!(cluster.fleet("why a -o json").json()["holdsSlotSince"].is_null());
    a.await_status(json!({"maintenance": {"holdsSlot": false}}));
}

#[test]
fn a_value_from_a_newer_agent_hides_nothing_else_in_its_node_state() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let controller = cluster.controller();
    cluster.create("r", &reboots("p"), json!({}));
    await_code(&cluster, &a, "reboot");
    a.power_off();

    let states = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/job/properties/state/enum/-";
    let patch = json!([{"op": "add", "path": states, "value": "self_testing"}]).to_string();
    cluster
        .kubectl("patch crd nodestates.nodekeeper.dev --type=json --patch-file=input", &patch)
        .exited(0);
    let status = json!({"status": {"job": {"state": "self_testing"}}}).to_string();
    wait_until("the server to take the new value", || {
        let patch = "patch nodestate a --subresource=status --type=merge --patch-file=input";
        cluster.kubectl(patch, &status).code == Some(0)
    });

    wait_until("the cause to be logged", || controller.stderr().contains("left unread"));
    assert_mentions(&controller.stderr(), &["status.job.state", "self_testing"]);
    let slot = json!({"node": "a", "state": "in_progress", "code": "reboot"});
    assert_has(&cluster.fleet("slots -o json").json(), json!({"slots": [slot]}));
    a.start_agent();
    cluster.await_complete("r");
}
