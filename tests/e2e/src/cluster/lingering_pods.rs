//! Pods that a drain goes on without: skipped ones, finished ones, and those that never end.

use jiff::Timestamp;
use rig::{Cluster, assert_has, assert_mentions, wait_until};
use serde_json::{Value, json};

use super::{await_reason, gated_package};

fn with_grace_period(seconds: u32) -> Value {
    json!({"spec": {"terminationGracePeriodSeconds": seconds}})
}

fn time(text: &Value) -> Timestamp {
    text.as_str().unwrap().parse().unwrap()
}

#[test]
fn skipped_pods_and_finished_ones_with_finalizers_hold_up_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    let skipped = cluster.add_pod("shell", "a", json!({"metadata": {"ownerReferences": []}}));
    let held = json!({"finalizers": ["example.com/keep"]});
    let finished = |name, phase| {
        cluster.add_pod(name, "a", json!({"metadata": held, "status": {"phase": phase}}))
    };
    finished("succeeded", "Succeeded");
    cluster.api.send("DELETE", &finished("failed", "Failed"), json!({}));
    let running = cluster.add_pod("running", "a", json!({"metadata": held}));
    let drain = json!({"skip": {"matchLabels": {"app": "shell"}}});
    cluster.create("r", &gated_package("p"), json!({"drain": drain}));

    wait_until("the eviction", || cluster.is_evicted(&running));
    await_reason(&cluster, &a, "drain", &["default/running"]);
    cluster.api.send("PATCH", &format!("{running}/status"), json!({"status": {"phase": "Failed"}}));
    a.await_trace(1);
    assert!(!cluster.is_evicted(&skipped) && !cluster.api.get(&running).is_null());
}

#[test]
fn a_rollout_says_how_overdue_a_pod_is_and_waits_until_it_is_told_not_to() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    cluster.add_pod("stuck", "a", with_grace_period(1));
    cluster.create("r", &gated_package("p"), json!({}));
    let overdue = "default/stuck is still terminating, and is overdue by ";
    await_reason(&cluster, &a, "drain", &[overdue, "set drain.skipWaitForDelete"]);
    wait_until("the agent's reason", || a.run("status").stdout.contains(overdue));
    assert!(a.trace().is_empty());

    cluster.edit("r", json!({"drain": {"skipWaitForDelete": "2s"}}));
    a.await_trace(1);
    let left = cluster.fleet("why a -o json").json()["podsLeft"].take();
    assert_eq!(left, json!([{"pod": "default/stuck", "cause": "overdue"}]));
}

#[test]
fn a_pod_that_never_ends_on_a_lost_gpu_holds_up_neither_its_repair_nor_the_next() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, mut b] = ["a", "b"].map(|name| {
        let host = cluster.host(name);
        host.configure(json!({"repair": {"enabled": true}}));
        cluster.enrol(host)
    });
    let controller = cluster.controller();
    let stuck = cluster.add_pod("stuck", "a", with_grace_period(1));
    a.log_xid(0, 79);
    wait_until("the eviction", || cluster.is_evicted(&stuck));
    b.log_xid(0, 79);
    cluster.await_why("b", &["self_repair", "held by a"]);

    // By its own clock, this controller would take the pod for hours overdue.
    drop(controller);
    let _controller = cluster.controller_on_clock(5);
    let grace_ends = time(&cluster.api.get(&stuck)["metadata"]["deletionTimestamp"]);
    let goes_on_at = grace_ends + jiff::SignedDuration::from_mins(5);
    let promise = format!("the drain goes on without it at {goes_on_at}");
    wait_until("the agent's reason", || a.run("status").stdout.contains(&promise));
    let row = cluster.fleet("why a -o json").json()["rollouts"][0].take();
    assert_has(&row, json!({"code": "drain", "until": goes_on_at.to_string()}));
    assert_eq!(a.reboots(), 0);

    cluster.set_budget(json!({"drain": {"skipWaitForDelete": "3s"}}));
    a.await_trace(1);
    assert_mentions(&cluster.fleet("why a").stdout, &["leaves pod default/stuck: it is overdue"]);
    a.perform_reboot(1);
    b.perform_reboot(1);
    cluster.await_holders(&[]);
    assert_eq!(cluster.most_cordoned(), 1);
}
