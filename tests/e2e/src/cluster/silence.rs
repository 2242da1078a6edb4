//! An idle node's agent is dead, and no view passes its last report off as the present.

use std::time::Duration;

use rig::{Cluster, Host, assert_has, assert_mentions, assert_stays, package, rollout, wait_until};
use serde_json::{Value, json};

/// A host whose agent is silent after three seconds.
fn host_with_fast_heartbeat(cluster: &Cluster, name: &'static str) -> Host {
    let host = cluster.host(name);
    host.configure(json!({"kubernetes": {"heartbeat": "1s"}}));
    host
}

/// The column `Health` of `kubectl get nodestates`.
fn health(cluster: &Cluster, name: &str) -> String {
    let row = cluster.kubectl(&format!("get nodestates {name} --no-headers"), "").exited(0).stdout;
    row.split_whitespace().nth(1).unwrap().to_owned()
}

#[test]
fn a_dead_agent_is_shown_as_silent_until_it_is_back_with_or_without_a_node() {
    let Some(cluster) = Cluster::start() else { return };
    let mut hosts = [
        cluster.enrol(host_with_fast_heartbeat(&cluster, "a")),
        cluster.add_bare_host(host_with_fast_heartbeat(&cluster, "b")),
    ];
    let _c = cluster.add_host("c");
    let controller = cluster.controller();
    let packages = [package("p", &["apply"], json!({}))];
    cluster.create("r", &packages, json!({}));
    cluster.await_complete("r");
    for host in &mut hosts {
        host.agent = None;
    }
    wait_until("both marks", || ["a", "b"].iter().all(|name| health(&cluster, name) == "silent"));
    assert_eq!(health(&cluster, "c"), "ready");

    // The mark is a write to the status, and must not count as a sign of life.
    let nodes = cluster.fleet("nodes -o json").exited(0).json()["nodes"].take();
    for (row, name) in [(&nodes[0], "a"), (&nodes[1], "b")] {
        let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let heartbeat = time(&cluster.await_state(name, json!({}))["status"]["heartbeat"]);
        assert!(time(&row["silentSince"]).duration_since(heartbeat).as_secs() < 3, "{row}");
    }
    assert_has(&nodes[0], json!({"usable": true}));
    assert_has(&nodes[1], json!({"usable": false, "reasons": ["agent_silent"]}));
    assert!(nodes[2]["silentSince"].is_null());
    assert_mentions(
        &cluster.fleet("nodes").stdout,
        &["usable (silent for", "agent_silent (silent"],
    );
    assert_eq!(cluster.fleet("versions -o json").json()["silent"], json!(["a", "b"]));
    assert_mentions(&cluster.fleet("versions").stdout, &["silent on 2 nodes: a, b"]);
    cluster.workstation.write("r.yaml", rollout("r", &packages).to_string());
    assert_mentions(&cluster.fleet("plan -f r.yaml").stdout, &["silent on 2 nodes (a, b)"]);
    for name in ["a", "b"] {
        assert_mentions(&cluster.fleet(&format!("why {name}")).stdout, &["has been silent for"]);
    }

    // An agent takes the mark off by itself.
    drop(controller);
    for host in &mut hosts {
        host.configure(json!({"kubernetes": {"heartbeat": "5m"}}));
        host.start_agent();
        wait_until("the mark to go", || health(&cluster, host.name) == "ready");
    }
    for view in ["nodes", "versions", "plan -f r.yaml", "why a", "why b"] {
        let text = cluster.fleet(view).exited(0).stdout;
        assert!(!text.contains("silent"), "{text}");
    }
    assert!(!hosts[0].agent.as_ref().unwrap().stderr().contains("CRDs are older"));
}

#[test]
fn a_controller_that_only_watches_marks_a_silent_agent_and_cannot_forge_a_report() {
    let Some(cluster) = Cluster::with_chart(&json!({"watchOnly": true})) else { return };
    let mut a = cluster.add_confined_host("a");
    let _controller = cluster.controller_with("--namespace=nk --watch-only");
    a.configure(json!({"kubernetes": {"heartbeat": "1s"}}));
    a.start_agent();
    cluster.await_state("a", json!({"status": {"heartbeatSeconds": 1}}));
    a.agent = None;
    wait_until("the mark", || health(&cluster, "a") == "silent");

    // kubectl reads an object before it patches it.
    for command in [
        "create clusterrole reader --verb=get --resource=nodestates,nodestates/status",
        "create clusterrolebinding reader --clusterrole=reader --serviceaccount=nk:nodekeeper-controller",
    ] {
        cluster.kubectl(command, "").exited(0);
    }
    let forge = format!(
        "patch nodestate a --subresource=status --type=merge --patch-file=input --dry-run=server \
         --kubeconfig={}",
        cluster.kubeconfig("controller").display()
    );
    for status in [json!({"claim": 7}), json!({"health": null}), json!({"needsPerson": "x"})] {
        let patch = json!({"status": status}).to_string();
        wait_until("a refusal", || {
            cluster.kubectl(&forge, &patch).stderr.contains("may only mark")
        });
    }
    a.start_agent();
    wait_until("the mark to go", || health(&cluster, "a") == "ready");
}

#[test]
fn under_an_older_role_the_controller_says_once_that_it_cannot_mark_and_goes_on() {
    let Some(cluster) = Cluster::start() else { return };
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodekeeper-watcher";
    let mut rules = cluster.api.get(path)["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["nodestates/status"]));
    cluster.api.send("PATCH", path, json!({"rules": rules}));
    cluster.enrol(host_with_fast_heartbeat(&cluster, "a")).agent = None;
    let controller = cluster.controller();
    let warnings = || controller.stderr().matches("cannot mark the NodeState a").count();
    wait_until("the warning", || warnings() > 0);
    cluster.await_node("a", json!({"status": {"conditions": [{"reason": "AgentSilent"}]}}));
    assert_stays("it has warned once", Duration::from_secs(7), || warnings() == 1);
    assert_mentions(&cluster.fleet("nodes").stdout, &["silent for"]);
}
