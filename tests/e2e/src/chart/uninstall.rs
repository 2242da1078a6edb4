//! `agent fleet uninstall`, run as the chart's two hooks run it and with their rights.

use rig::{Cluster, Finished, assert_mentions, gated, package};
use serde_json::json;

fn uninstall(cluster: &Cluster, flag: &str) -> Finished {
    cluster.workstation.run(&format!(
        "fleet uninstall --kubeconfig={}{flag}",
        cluster.kubeconfig("hook").display()
    ))
}

#[test]
fn uninstall_refuses_during_a_job_and_then_undoes_only_what_is_ours_and_safe() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let hooks = cluster.helm("get hooks nodekeeper", &json!({})).exited(0).stdout;
    cluster.kubectl("create -f input", &hooks).exited(0);
    cluster.add_service_account("hook", "uninstall", "");
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| cluster.add_confined_host(name));
    let only = |name| json!({"nodeSelector": {"matchLabels": {"name": name}}});
    for name in ["a", "b", "c"] {
        cluster.patch_node(name, json!({"metadata": {"labels": {"name": name}}}));
    }
    cluster.patch_node("c", json!({"spec": {"unschedulable": true, "taints": [{"key": "theirs", "effect": "PreferNoSchedule"}]}}));
    let theirs = cluster.node("c")["spec"].take();
    c.patch_gpu(0, json!({"ecc": 1}));
    c.start_agent();
    let controller = cluster.controller_with("--namespace=nk --taint-unready=1");
    cluster.await_node("c", json!({"spec": {"taints": [{"key": "nodekeeper.dev/not-ready"}]}}));

    let draining = |name, run: &str| {
        [package(
            name,
            &[],
            json!({"drain": true, "attempts": 1, "stages": {"apply": {"run": run}}}),
        )]
    };
    cluster.create("waits", &draining("p", &gated()), only("a"));
    cluster.create("fails", &draining("q", "false"), only("b"));
    a.await_trace(1);
    cluster.await_rollout("fails", json!({"phase": "halted"}));
    for flag in [" --prepare", ""] {
        assert_mentions(
            &uninstall(&cluster, flag).exited(1).stderr,
            &["a job is under way on", " a", " b"],
        );
    }
    cluster.fleet("set-aside b").exited(0);
    cluster.await_holders(&["a"]);

    // With the controller gone, node `a` is verified and keeps our cordon.
    drop(controller);
    a.open_gate();
    cluster.await_state("a", json!({"status": {"underWay": false}}));
    assert_mentions(
        &uninstall(&cluster, " --prepare").exited(0).stdout,
        &["none will start before"],
    );
    assert!(cluster.is_cordoned("a"));
    (a.agent, b.agent, c.agent) = (None, None, None);
    assert_mentions(&uninstall(&cluster, "").exited(0).stdout, &["b was never verified"]);

    for name in ["a", "c"] {
        let mut node = cluster.node(name);
        node["metadata"]["managedFields"].take();
        assert!(
            !node.to_string().contains("nodekeeper.dev")
                && node["metadata"]["annotations"].is_null(),
            "{node}"
        );
        assert_eq!(node["status"]["conditions"][0]["type"], "Ready");
    }
    assert_eq!(
        [cluster.node("a")["spec"].take(), cluster.node("c")["spec"].take()],
        [json!({}), theirs]
    );
    assert!(
        cluster.is_cordoned("b") && !cluster.node("b")["status"].to_string().contains("nodekeeper")
    );
    assert_eq!(
        cluster.kubectl("get nodestates -o name", "").stdout,
        "nodestate.nodekeeper.dev/b\n"
    );

    // A new install finds the work done, and can grant at once.
    a.start_agent();
    let _controller = cluster.controller_with("--namespace=nk");
    cluster.create("next", &draining("n", "true"), only("a"));
    cluster.await_complete("next");
    assert_eq!(a.trace(), ["p apply"]);
}

#[test]
fn no_slot_is_granted_between_the_check_and_the_removal() {
    let Some(cluster) = Cluster::start() else { return };
    let a = cluster.add_host("a");
    cluster.fleet("uninstall --prepare").exited(0);
    let _controller = cluster.controller();
    cluster.create("r", &[package("p", &["apply"], json!({}))], json!({}));
    cluster.await_why("a", &["waiting", "an uninstall"]);
    cluster.await_rollout("r", json!({"phase": "waiting", "counts": {"waiting": 1}}));
    assert!(a.trace().is_empty());

    let passed = json!({"spec": {"frozenUntil": "2020-01-01T00:00:00Z"}});
    cluster.api.send("PATCH", "/apis/nodekeeper.dev/v1alpha1/slotledgers/slots", passed);
    cluster.await_complete("r");
    assert_mentions(&cluster.fleet("uninstall").exited(1).stderr, &["stop the agents"]);
}
