//! What the chart's credentials can and cannot do.

use rig::{Cluster, assert_has, assert_mentions, package, wait_until};
use serde_json::{Value, json};

use super::{agent_config, agent_pod};

fn condition(kind: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": "False"}]}})
}

fn state(name: &str, extra: Value) -> Value {
    let mut state = json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "NodeState", "metadata": {"name": name}, "spec": {}});
    rig::merge(&mut state, extra);
    state
}

#[test]
fn an_agent_is_confined_to_its_own_condition_and_status() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    for node in ["a", "b"] {
        cluster.add_node(node, json!({}));
    }
    let pod = json!({"metadata": {"name": "p"}, "spec": {"nodeName": "a", "serviceAccountName": "nodekeeper-agent", "containers": [{"name": "c", "image": "none"}]}});
    cluster.api.send("POST", "/api/v1/namespaces/nk/pods", pod);
    cluster.add_service_account("pod", "agent", "--bound-object-kind=Pod --bound-object-name=p");
    cluster.add_service_account("unbound", "agent", "");
    cluster.add_node_user("unit", "a");
    // kubectl reads an object before it patches it, so every user needs `get`.
    cluster.kubectl("create clusterrole look --verb=get --resource=nodes/status", "").exited(0);
    cluster
        .kubectl(
            "create clusterrolebinding look --clusterrole=look --group=system:authenticated",
            "",
        )
        .exited(0);
    cluster.kubectl("create -f input", &state("b", json!({})).to_string()).exited(0);

    let ours = condition("nodekeeper.dev/HardwareReady");
    let status_of = |node| format!("patch node {node} --subresource=status --patch-file=input");
    // A policy takes a moment to come into force.
    wait_until("the policies", || {
        [("b", &ours), ("a", &condition("Other"))].iter().all(|(node, patch)| {
            cluster
                .kubectl_as("pod", &(status_of(*node) + " --dry-run=server"), patch)
                .stderr
                .contains("ValidatingAdmissionPolicy")
        })
    });
    let event = |node| json!({"apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "e"}, "involvedObject": {"kind": "Node", "name": node}});
    let (own, create) = (status_of("a"), "create -f input".to_owned());
    let work = json!({"spec": {"work": [{"rollout": "r"}]}});
    let by_policy = [
        (status_of("b"), ours.clone(), "only about its own node"),
        (own.clone(), condition("Ready"), "only its own condition"),
        (
            own.clone(),
            json!({"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}),
            "only its own condition",
        ),
        (
            own.clone(),
            json!({"status": {"capacity": {"nvidia.com/gpu": "8"}}}),
            "only its own condition",
        ),
        (own.clone(), json!({"metadata": {"labels": {"pool": "other"}}}), "labels"),
        (own.clone(), json!({"metadata": {"labels": null}}), "labels"),
        (
            own.clone(),
            json!({"metadata": {"annotations": {"nodekeeper.dev/cordoned": "1"}}}),
            "labels",
        ),
        (create.clone(), state("c", json!({})), "only about its own node"),
        (create.clone(), state("a", work.clone()), "only an empty NodeState"),
        (create.clone(), state("a", json!({"spec": {"closed": 7}})), "only an empty NodeState"),
        (
            create.clone(),
            state("a", json!({"metadata": {"finalizers": ["a.b/c"]}})),
            "only an empty NodeState",
        ),
        (create.clone(), event("b"), "only about its own node"),
    ];
    for user in ["pod", "unit"] {
        for (arguments, input, cause) in &by_policy {
            assert_mentions(&cluster.kubectl_as(user, arguments, input).exited(1).stderr, &[cause]);
        }
        cluster.kubectl_as(user, &own, &ours).exited(0);
        cluster.kubectl_as(user, &create, &event("a")).exited(0);
    }
    assert_mentions(
        &cluster.kubectl_as("unbound", &own, &ours).exited(1).stderr,
        &["must name its node"],
    );
    assert_mentions(
        &cluster.kubectl_as("controller", &own, &condition("Ready")).exited(1).stderr,
        &["only its own condition"],
    );

    cluster.kubectl_as("pod", &create, &state("a", json!({}))).exited(0);
    let report = |node: &str, claim: u64| {
        let path = format!("/apis/nodekeeper.dev/v1alpha1/nodestates/{node}");
        let mut state = cluster.api.get(&path);
        state["status"] = json!({"claim": claim});
        cluster.kubectl_as("pod", &format!("replace --raw={path}/status -f input"), &state)
    };
    report("a", 7).exited(0);

    assert_mentions(&report("b", 7).exited(1).stderr, &["only about its own node"]);

    wider_roles_change_nothing(&cluster, work);
}

/// The agent's roles forbid these writes. The admission policy must too, if it is given wider
/// roles.
fn wider_roles_change_nothing(cluster: &Cluster, work: Value) {
    let by_both = [
        ("patch node a --patch-file=input", json!({"spec": {"unschedulable": true}})),
        ("patch node a --patch-file=input", json!({"metadata": {"labels": {"pool": "other"}}})),
        ("patch nodestate a --type=merge --patch-file=input", work),
        ("delete nodestate a", json!({})),
    ];
    let are_refused = |cause| {
        by_both.iter().all(|(arguments, input)| {
            cluster.kubectl_as("unit", arguments, input).exited(1).stderr.contains(cause)
        })
    };
    assert!(are_refused("cannot"));
    cluster.bind("nodekeeper:agent:a", "cluster-admin-for-a");
    cluster
        .kubectl("create clusterrole cluster-admin-for-a --verb=* --resource=nodes,nodestates", "")
        .exited(0);
    wait_until("the wider role", || are_refused("may change only a status"));
}

#[test]
fn watch_only_reports_and_has_no_right_to_cordon_evict_or_hand_out_work() {
    let values =
        json!({"watchOnly": true, "agent": {"config": {"maintenance": {"enabled": true}}}});
    let Some(cluster) = Cluster::with_chart(&values) else { return };
    assert_has(&agent_config(&cluster), json!({"maintenance": {"enabled": false}}));
    assert!(agent_pod(&cluster)["hostPID"].is_null());
    let deployment =
        cluster.api.get("/apis/apps/v1/namespaces/nk/deployments/nodekeeper-controller");
    assert_has(
        &deployment["spec"]["template"]["spec"],
        json!({"containers": [{"args": ["--watch-only"]}]}),
    );
    let may = |account: &str, action: &str| {
        let user = format!("system:serviceaccount:nk:nodekeeper-{account}");
        cluster.kubectl(&format!("auth can-i {action} --as={user}"), "").code == Some(0)
    };
    wait_until("the roles", || may("controller", "list nodes") && may("agent", "get nodes"));
    for account in ["agent", "controller"] {
        for action in [
            "patch nodes",
            "update nodes",
            "create pods --subresource=eviction",
            "delete pods",
            "update nodestates",
            "patch nodestates",
            "create slotledgers",
        ] {
            assert!(!may(account, action), "the {account} may {action}");
        }
    }

    let mut a = cluster.add_confined_host("a");
    let controller = cluster.controller_with("--namespace=nk --watch-only");
    cluster.create("r", &[package("p", &["apply"], json!({"drain": true}))], json!({}));
    cluster
        .await_rollout("r", json!({"phase": "blocked", "conditions": [{"reason": "WatchOnly"}]}));
    a.configure(json!({"kubernetes": {"heartbeat": "1s"}}));
    a.start_agent();
    cluster.await_state("a", json!({"status": {"heartbeatSeconds": 1}}));
    a.agent = None;
    cluster.await_node("a", json!({"status": {"conditions": [{"reason": "AgentSilent"}]}}));
    assert!(
        a.trace().is_empty() && !controller.stderr().contains("WARN"),
        "{}",
        controller.stderr()
    );
}
