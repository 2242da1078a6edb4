//! Cordons and drains. No kubelet runs, so an evicted pod stays until the test removes it.

use rig::{Cluster, assert_has, assert_mentions, gated, package, wait_until};
use serde_json::{Value, json};

use super::{gated_package, reboots, start_with};

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

fn protect(cluster: &Cluster, name: &str, app: &str) {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
    cluster.api.send("POST", BUDGETS, json!({"metadata": {"name": name}, "spec": spec}));
}

fn of_a_daemon_set() -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "u", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

#[test]
fn we_undo_only_what_we_did_to_a_node() {
    let Some(cluster) = Cluster::start() else { return };
    let mut a = cluster.add_host("a");
    let _controller = cluster.controller();
    let theirs = json!({KARPENTER: "false"});
    cluster.patch_node(
        "a",
        json!({"metadata": {"annotations": theirs}, "spec": {"unschedulable": true}}),
    );
    cluster.set_taints("a", &["y:PreferNoSchedule"]);
    cluster.create("r", &gated_package("p"), json!({}));
    a.await_trace(1);
    let annotations = cluster.node("a")["metadata"]["annotations"].take();
    assert_has(&annotations, json!({KARPENTER: "true", AUTOSCALER: "true"}));
    assert!(annotations["nodekeeper.dev/cordoned"].is_null());

    cluster.set_taints("a", &["x:PreferNoSchedule"]);
    a.start_agent();
    a.open_gate();
    cluster.await_complete("r");
    let node = cluster.node("a");
    assert_eq!(
        node["spec"],
        json!({"unschedulable": true, "taints": [{"key": "x", "effect": "PreferNoSchedule"}]})
    );
    assert_eq!(node["metadata"]["annotations"], theirs);
}

#[test]
fn a_job_that_needs_no_drain_takes_a_slot_and_no_cordon() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    let pod = cluster.add_pod("job", "a", json!({}));
    cluster.create(
        "r",
        &[package("p", &[], json!({"stages": {"apply": {"run": gated()}}}))],
        json!({}),
    );
    a.await_trace(1);
    assert_eq!(cluster.holders(), ["a"]);
    a.open_gate();
    cluster.await_complete("r");
    assert_eq!((cluster.most_cordoned(), cluster.is_evicted(&pod)), (0, false));
}

#[test]
fn a_drain_waits_for_the_very_pod_that_it_evicted_and_for_no_other() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    cluster.add_node("elsewhere", json!({"metadata": {"labels": {"pool": "cpu"}}}));
    let _controller = cluster.controller();
    let slow = cluster.add_pod("slow", "a", json!({}));
    cluster.add_pod(
        "finished",
        "a",
        json!({"metadata": {"ownerReferences": []}, "status": {"phase": "Succeeded"}}),
    );
    let stuck = cluster.add_pod("stuck", "a", of_a_daemon_set());
    cluster.api.send("DELETE", &stuck, json!({}));
    let staying = [
        cluster.add_pod("daemon", "a", of_a_daemon_set()),
        cluster.add_pod("ours", "a", json!({"metadata": {"labels": {"app.kubernetes.io/name": "nodekeeper"}}})),
        cluster.add_pod("static", "a", json!({"metadata": {"ownerReferences": [], "annotations": {"kubernetes.io/config.mirror": "x"}}})),
    ];
    cluster.create("r", &gated_package("p"), json!({}));
    wait_until("the eviction", || cluster.is_evicted(&slow));
    cluster.await_why("a", &["pod default/slow is still there"]);
    let row = cluster.fleet("slots -o json").json()["slots"][0].take();
    assert_eq!((row.get("code"), row.get("until")), (Some(&json!("drain")), Some(&json!(null))));
    assert_mentions(&cluster.fleet("set-aside a").exited(1).stderr, &["has not begun"]);
    a.await_status(
        json!({"maintenance": {"holdsSlot": true, "waitingFor": "the drain of this node", "waitingCode": "drain"}}),
    );

    cluster.remove_pod(&slow);
    let successor = cluster.add_pod("slow", "elsewhere", json!({}));
    a.open_gate();
    cluster.await_complete("r");
    assert!(!staying.iter().chain([&successor]).any(|pod| cluster.is_evicted(pod)));
}

#[test]
fn a_refused_eviction_is_named_and_tried_until_it_succeeds() {
    let Some(cluster) = Cluster::with_lifecycle() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    let pod = cluster.add_pod("web", "a", json!({}));
    // Two budgets over one pod make the server answer 500. One alone makes it answer 429.
    protect(&cluster, "keep-one", "web");
    protect(&cluster, "again", "web");
    cluster.create("r", &reboots("p"), json!({}));
    cluster.await_why("a", &["default/web", "more than one PodDisruptionBudget"]);
    cluster.api.send("DELETE", &format!("{BUDGETS}/again"), json!({}));
    cluster.await_why("a", &["has held a slot for", "default/web", "keep-one"]);
    for (what, read) in [
        (
            "the Rollout",
            &(|| cluster.await_rollout("r", json!({})).to_string()) as &dyn Fn() -> String,
        ),
        ("the agent", &|| a.run("status").stdout),
    ] {
        wait_until(what, || {
            ["default/web", "keep-one", "ince"].iter().all(|part| read().contains(part))
        });
    }
    assert!(a.trace().is_empty() && !cluster.is_evicted(&pod));

    cluster.add_pod("web-2", "spare", json!({"metadata": {"labels": {"app": "web"}}}));
    wait_until("the eviction", || cluster.is_evicted(&pod));
    cluster.remove_pod(&pod);
    a.await_trace(2);
}

#[test]
fn protected_pods_hold_off_every_eviction_until_the_rollout_lets_them_go() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    let training = cluster.add_pod("a-training", "a", json!({}));
    let pods = [
        cluster.add_pod("b-bare", "a", json!({"metadata": {"ownerReferences": []}})),
        cluster.add_pod(
            "c-scratch",
            "a",
            json!({"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}),
        ),
        cluster.add_pod("d-plain", "a", json!({})),
    ];
    cluster.create(
        "r",
        &gated_package("p"),
        json!({"drain": {"waitFor": {"matchLabels": {"app": "a-training"}}}}),
    );
    let await_blocked_by =
        |text: &str| cluster.await_state("a", json!({"spec": {"grant": {"obstacle": text}}}));
    await_blocked_by("pod default/a-training matches drain.waitFor, and has not ended");
    cluster.api.send(
        "PATCH",
        &format!("{training}/status"),
        json!({"status": {"phase": "Succeeded"}}),
    );
    await_blocked_by("pod default/b-bare has no controller, and drain.evictUnmanaged is not set");
    cluster.edit("r", json!({"drain": {"evictUnmanaged": true}}));
    await_blocked_by(
        "pod default/c-scratch has an emptyDir volume, and drain.evictEmptyDir is not set",
    );
    assert!(!pods.iter().any(|pod| cluster.is_evicted(pod)));

    cluster.edit("r", json!({"drain": {"evictEmptyDir": true}}));
    for pod in &pods {
        wait_until(pod, || cluster.is_evicted(pod));
        cluster.remove_pod(pod);
    }
    a.await_trace(1);
}

#[test]
fn at_its_deadline_a_drain_gives_the_node_back_and_tries_it_later() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let training = cluster.add_pod("training", "a", json!({}));
    let drain = json!({"waitFor": {"matchLabels": {"app": "training"}}, "timeout": "4s", "retryAfter": "1s"});
    start_with(&cluster, &a, &[&b], &gated_package("p"), json!({"drain": drain}));
    b.await_trace(1);
    cluster.await_state(
        "a",
        json!({"spec": {"displaced": {"reason": "the drain did not end within 4s: pod default/training matches drain.waitFor, and has not ended"}}}),
    );
    assert!(!cluster.is_cordoned("a") && !cluster.is_evicted(&training) && a.trace().is_empty());
    cluster.remove_pod(&training);
    b.open_gate();
    a.await_trace(1);
}

#[test]
fn after_a_cancelled_drain_nothing_runs() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let _controller = cluster.controller();
    let pod = cluster.add_pod("slow", "a", json!({}));
    cluster.create("r", &reboots("p"), json!({}));
    wait_until("the eviction", || cluster.is_evicted(&pod));
    cluster.delete("rollouts", "r");
    cluster.await_holders(&[]);
    let newcomer = cluster.add_pod("new", "a", json!({}));
    cluster.remove_pod(&pod);
    a.await_status(json!({"maintenance": {"job": null}}));
    assert!(a.trace().is_empty() && !cluster.is_cordoned("a") && !cluster.is_evicted(&newcomer));
}

#[test]
fn after_an_uncordon_there_is_no_reboot_until_the_node_is_drained_again() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    let controller = cluster.controller();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": gated()}}});
    cluster.create("r", &[package("p", &[], extra)], json!({}));
    a.await_trace(1);
    // With no controller, only the agent's own check of the Node can stop the reboot.
    drop(controller);
    cluster.kubectl("uncordon a", "").exited(0);
    let pod = cluster.add_pod("late", "a", json!({}));
    a.open_gate();
    a.await_status(
        json!({"maintenance": {"waitingFor": "the controller to cordon this node again"}}),
    );

    let _controller = cluster.controller();
    wait_until("the eviction", || cluster.is_evicted(&pod));
    a.await_status(
        json!({"maintenance": {"waitingFor": "the drain of this node", "waitingCode": "drain"}}),
    );
    assert_eq!(a.trace(), ["p apply"]);
    cluster.remove_pod(&pod);
    a.await_trace(2);
    assert_mentions(
        &cluster.node("a")["metadata"]["annotations"].to_string(),
        &["nodekeeper.dev/cordoned"],
    );
}
