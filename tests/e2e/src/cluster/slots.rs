//! The budget holds, whatever happens to the nodes and the controller.

use nix::sys::signal::Signal;
use rig::{
    Cluster, Host, assert_has, assert_mentions, gated, package, signal, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::{NOT_READY, UNREACHABLE, await_queued, gated_package, reboots, start_with};

fn taints(key: &str) -> Value {
    let key = format!("node.kubernetes.io/{key}");
    json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}, {"key": key, "effect": "NoExecute"}]}})
}

/// The one host that has started and is not yet in `done`.
#[track_caller]
fn next_to_start(hosts: &[Host], done: &[usize]) -> usize {
    wait_for("a node to start", || {
        let started: Vec<_> = (0..hosts.len())
            .filter(|index| !done.contains(index) && !hosts[*index].trace().is_empty())
            .collect();
        assert!(started.len() <= 1, "two nodes are in maintenance");
        started.first().copied().ok_or_else(String::new)
    })
}

#[test]
fn three_nodes_reboot_one_at_a_time_through_taints_and_kills() {
    let Some(cluster) = Cluster::with_lifecycle() else { return };
    let mut hosts = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let mut controller = cluster.controller();
    let extra = json!({"interrupt": {"type": "reboot"}, "stages": {"apply": {"run": gated()}}});
    cluster.create("r", &[package("p", &["postInterrupt"], extra)], json!({}));

    let mut done = Vec::new();
    for round in 0..3 {
        let index = next_to_start(&hosts, &done);
        let host = &mut hosts[index];
        cluster.await_node(
            host.name,
            json!({"spec": {"taints": [{"key": "node.kubernetes.io/unschedulable"}]}}),
        );
        match round {
            0 => host.start_agent(),
            1 => {
                // A shutdown in mid-step leaves the stage erroring, and the agent says so as it goes.
                host.set_systemd_state("stopping");
                signal(host.pid("step.pid"), Signal::SIGTERM);
                host.await_package(json!({"state": "erroring", "reason": "killed"}));
                signal(host.agent.as_ref().unwrap().pid(), Signal::SIGTERM);
                cluster.await_state(
                    host.name,
                    json!({"status": {"packages": [{"state": "erroring"}]}}),
                );
            }
            _ => controller = cluster.controller(),
        }
        if round != 1 {
            host.open_gate();
            host.await_trace(2);
        }
        host.power_off();
        cluster.set_kubelet(host.name, false);
        cluster.await_node(host.name, taints("unreachable"));

        drop(controller);
        controller = cluster.controller();
        wait_until("the new controller to lead", || controller.stderr().contains("leading"));
        cluster.await_rollout(
            "r",
            json!({"phase": "in_progress", "counts": {"done": round, "inProgress": 1}}),
        );
        assert_eq!(cluster.holders(), [host.name]);

        host.set_systemd_state("running");
        host.open_gate();
        host.start_agent();
        if round == 1 {
            host.await_trace(3);
            host.reboot();
        }
        // The node is verified, but still has Kubernetes' unreachable taints.
        cluster.await_why(host.name, &["Kubernetes to lift the taint"]);
        assert_eq!(next_to_start(&hosts, &done), index);
        cluster.set_kubelet(hosts[index].name, true);
        done.push(index);
    }

    cluster.kubectl("wait --for=condition=Ready rollout/r --timeout=80s", "").exited(0);
    assert_eq!((cluster.most_cordoned(), cluster.holders().len()), (1, 0));
    for host in &hosts {
        assert_eq!(host.reboots(), 1);
        assert_eq!(host.trace().last().unwrap(), "p post-interrupt");
        wait_until("the taints to go", || cluster.node(host.name)["spec"] == json!({}));
        assert!(
            !cluster.node(host.name)["metadata"]["annotations"].to_string().contains("nodekeeper")
        );
    }
    let words = |arguments| {
        cluster
            .kubectl(arguments, "")
            .exited(0)
            .stdout
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_mentions(&words("get rollouts"), &["PHASE NODES DONE", "r complete 3 3 0"]);
    assert_mentions(&words("get nodestates"), &["HEALTH", "a ready"]);
    assert_mentions(
        &words("describe node a"),
        &["nodekeeper.dev/HardwareReady True", "MaintenanceStarted", "MaintenanceComplete"],
    );
}

#[test]
fn a_holder_keeps_its_slot_while_erroring_between_stages_and_with_its_labels_gone() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let controller = cluster.controller();
    let extra = json!({"attempts": 50, "interrupt": {"type": "reboot"}, "stages": {"apply": {"run": "test -e \"$MACHINE/gate\""}}});
    start_with(&cluster, &a, &[&b], &[package("p", &[], extra)], json!({}));
    cluster.await_state(
        "a",
        json!({"status": {"packages": [{"state": "erroring", "failed": false}]}}),
    );
    cluster.set_taints("a", &[UNREACHABLE, NOT_READY].concat());
    drop(controller);
    let controller = cluster.controller();
    wait_until("the new controller to lead", || controller.stderr().contains("leading"));
    await_queued(&cluster, &b, "a");

    // An untolerated taint blocks the next stage. The node is still out of service, so keeps its
    // slot.
    cluster.set_taints("a", &[UNREACHABLE[0], "broken:NoSchedule"]);
    cluster.await_rollout("r", json!({"counts": {"blocked": 1, "waiting": 1}}));
    a.await_status(json!({"maintenance": {"holdsSlot": true, "waitingCode": "stopped_by_controller", "waitingFor": "the controller to let the job go on: the taint broken:NoSchedule is not tolerated"}}));
    await_queued(&cluster, &b, "a");

    // The reboot command has returned, and the Node is still Ready in the old boot.
    a.open_gate();
    cluster.set_taints("a", &[]);
    cluster.patch_node("a", json!({"metadata": {"labels": {"pool": null}}}));
    cluster.await_why("a", &["the host to reboot"]);
    await_queued(&cluster, &b, "a");
    a.reboot();
    cluster.await_holders(&["b"]);
    assert_eq!(cluster.most_cordoned(), 1);
}

#[test]
fn a_node_that_was_already_down_is_blocked_unless_that_very_taint_is_tolerated() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, c] = ["a", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    cluster.set_taints(
        "a",
        &["nvidia.com/gpu:NoSchedule", "readiness.k8s.io/gpu:NoExecute", "soft:PreferNoSchedule"],
    );
    let all = [UNREACHABLE, NOT_READY].concat();
    let toleration = |taint: &&str| {
        taint
            .split_once(':')
            .map(|(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect}))
    };
    for (round, taint) in all.iter().enumerate() {
        cluster.set_taints("c", &[taint]);
        let name = format!("r{round}");
        let others: Vec<_> = all.iter().filter(|other| *other != taint).map(toleration).collect();
        cluster.create(
            &name,
            &[package(&name, &["prepare", "apply"], json!({}))],
            json!({"tolerations": others}),
        );
        let condition = json!({"type": "TaintNotTolerable", "status": "True", "message": format!("c is blocked: the taint {taint} is not tolerated")});
        cluster.await_rollout(&name, json!({"phase": "blocked", "counts": {"done": 1, "blocked": 1}, "conditions": [condition]}));
        assert_eq!((a.trace().len(), c.trace().len()), (2 * round + 2, 2 * round));
        cluster.edit(&name, json!({"tolerations": [toleration(taint)]}));
        cluster.await_complete(&name);
    }
}

#[test]
fn a_displaced_node_holds_nothing_and_has_no_privilege_left() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    // This pod holds up the drain, so node `a` cannot claim its slot.
    cluster.add_pod("slow", "a", json!({}));
    start_with(&cluster, &a, &[&b, &c], &gated_package("p"), json!({}));
    cluster.await_why("a", &["default/slow"]);
    cluster.set_taints("c", &["later:NoSchedule"]);
    cluster.set_taints("a", &["custom:NoSchedule"]);
    b.await_trace(1);
    assert!(!cluster.is_cordoned("a"));
    b.open_gate();
    cluster.await_holders(&[]);

    cluster.set_taints("a", &UNREACHABLE);
    cluster.set_taints("c", &[]);
    c.await_trace(1);
    cluster.await_why("a", &["holds no slot", "blocked", "unreachable"]);
    assert_eq!((a.trace().len(), cluster.most_cordoned()), (0, 1));
}

#[test]
fn a_grant_that_is_not_claimed_in_time_goes_to_the_next_node() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller_with("--claim-within=8s");
    let pod = cluster.add_pod("slow", "a", json!({}));
    start_with(&cluster, &a, &[&b], &gated_package("p"), json!({}));
    a.agent = None;
    cluster.remove_pod(&pod);
    b.await_trace(1);
    a.start_agent();
    cluster.await_why("a", &["its next turn", "did not claim"]);
    assert_has(&a.status(), json!({"maintenance": {"holdsSlot": false}}));
    assert_eq!((a.trace().len(), cluster.most_cordoned()), (0, 1));
}

#[test]
fn edits_and_a_second_rollout_also_go_one_node_at_a_time() {
    let Some(cluster) = Cluster::start() else { return };
    let hosts = ["a", "b"].map(|name| cluster.add_host(name));
    let _controllers = [cluster.controller(), cluster.controller()];
    let packages = |name, extra| {
        let mut package = package(name, &["apply", "config"], extra);
        package["drain"] = true.into();
        [package]
    };
    cluster.create("r", &packages("p", json!({})), json!({}));
    cluster.create("s", &packages("q", json!({})), json!({}));
    cluster.await_complete("s");
    for edit in [json!({"version": "2"}), json!({"version": "2", "config": {"f": "1"}})] {
        cluster.edit("r", json!({"packages": packages("p", edit)}));
        cluster.await_complete("r");
    }
    for host in &hosts {
        assert_eq!(
            host.trace().join(","),
            "p apply,p config,q apply,q config,p apply,p config,p config"
        );
    }
    assert_eq!(cluster.most_cordoned(), 1);
}

#[test]
fn a_grant_needs_room_in_every_rollout_with_a_job_under_way() {
    let Some(cluster) = Cluster::start() else { return };
    let [a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    // The Rollout `r` selects node `b`, but does not tolerate its taint.
    cluster.set_taints("b", &["special:NoSchedule"]);
    cluster.create("r", &gated_package("p"), json!({}));
    a.await_trace(1);
    cluster.create(
        "s",
        &gated_package("q"),
        json!({"budget": {"count": 5}, "tolerations": [{"operator": "Exists"}]}),
    );
    cluster.await_why("b", &["the Rollout r allows 1 slot, held by a"]);
    a.open_gate();
    b.await_trace(1);
}

#[test]
fn a_larger_budget_applies_at_once_and_a_smaller_one_revokes_nobody() {
    let Some(cluster) = Cluster::start() else { return };
    let hosts = ["a", "b", "c", "d"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    let started = || hosts.iter().filter(|host| !host.trace().is_empty());
    cluster.create("r", &gated_package("p"), json!({"budget": {"percent": 10}}));
    cluster.await_rollout("r", json!({"counts": {"inProgress": 1, "waiting": 3}}));
    cluster.edit("r", json!({"budget": {"percent": null, "count": 3}}));
    wait_until("three to start", || started().count() == 3);
    cluster.edit("r", json!({"budget": {"count": 1}}));
    cluster.await_rollout("r", json!({"counts": {"inProgress": 3, "waiting": 1}}));
    assert_eq!(
        cluster.fleet("slots -o json").exited(0).json()["slots"].as_array().unwrap().len(),
        3
    );

    started().take(2).for_each(|host| host.open_gate());
    cluster.await_rollout("r", json!({"counts": {"done": 2, "inProgress": 1, "waiting": 1}}));
    assert_eq!(started().count(), 3);
}

#[test]
fn deleting_the_ledger_or_a_node_state_frees_no_slot() {
    let Some(cluster) = Cluster::start() else { return };
    let [mut a, b] = ["a", "b"].map(|name| cluster.add_host(name));
    let _controller = cluster.controller();
    start_with(&cluster, &a, &[&b], &reboots("p"), json!({}));
    a.await_trace(2);
    cluster.delete("slotledgers", "slots");
    cluster.await_holders(&["a"]);
    cluster.delete("nodestates", "a");
    cluster.await_state(
        "a",
        json!({"spec": {"grant": {"number": 1}}, "status": {"claim": 1, "underWay": true}}),
    );
    await_queued(&cluster, &b, "a");
    a.reboot();
    b.await_trace(1);
    assert_eq!((a.trace().len(), cluster.most_cordoned()), (3, 1));
}

#[test]
fn a_node_costs_at_most_twenty_writes_for_a_package_with_a_reboot() {
    let Some(cluster) = Cluster::start_alone() else { return };
    let mut a = cluster.add_host("a");
    let controller = cluster.controller();
    wait_until("the controller to lead", || controller.stderr().contains("leading"));
    let before = cluster.writes().len();
    cluster.create("r", &reboots("p"), json!({}));
    a.await_trace(2);
    cluster.await_why("a", &["the host to reboot"]);
    a.reboot();
    cluster.await_complete("r");
    cluster.await_node("a", json!({"status": {"conditions": [{"reason": "HardwareReady"}]}}));

    let describe = |write: &Value| {
        format!(
            "{} {} {}",
            write["user"]["username"], write["requestURI"], write["responseStatus"]["code"]
        )
    };
    let writes: Vec<_> = cluster
        .writes()
        .iter()
        .skip(before)
        .map(describe)
        .filter(|write| !write.contains("leases"))
        .collect();
    println!("{} writes: {writes:#?}", writes.len());
    assert!((10..=20).contains(&writes.len()));
    assert_eq!(cluster.api.get("/api/v1/pods")["items"], json!([]));
}
