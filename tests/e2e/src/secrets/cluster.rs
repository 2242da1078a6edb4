//! Secrets from a real API server, under the chart's roles.

use rig::{Cluster, Host, assert_has, assert_mentions, gated, wait_until};
use serde_json::{Value, json};

use super::{TOKEN, USE_TOKEN, assert_node_lacks, using};

const SECRETS: &str = "/api/v1/namespaces/nk/secrets";

fn from_secret(name: &str) -> Value {
    json!({"secret": {"name": name, "key": "token"}})
}

#[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
fn create_secret(cluster: &Cluster, name: &str, data: Value) {
    cluster.api.send("POST", SECRETS, json!({"metadata": {"name": name}, "stringData": data}));
}

fn set_token(cluster: &Cluster, value: &str) {
    cluster.api.send("PATCH", &format!("{SECRETS}/repo"), json!({"stringData": {"token": value}}));
}

/// A systemd host, whose kubeconfig has the name and the group that the chart expects.
fn add_host(cluster: &Cluster) -> Host {
    let host = cluster.host("a");
    let kubeconfig = cluster.add_node_user("a", "a");
    host.configure(json!({"kubernetes": {"kubeconfig": kubeconfig, "namespace": "nk"}}));
    cluster.enrol(host)
}

#[test]
fn agents_may_read_only_the_secrets_that_the_chart_names() {
    let Some(cluster) = Cluster::with_chart(&json!({"agent": {"secrets": ["repo"]}})) else {
        return;
    };
    let pod = "--as=system:serviceaccount:nk:nodekeeper-agent";
    let unit = "--as=nodekeeper:agent:a --as-group=nodekeeper:agents";
    let may = |user: &str, action: &str| {
        cluster.kubectl(&format!("auth can-i {action} {user}"), "").code == Some(0)
    };
    let get = "get secrets/repo -n nk";
    for user in [pod, unit] {
        wait_until("the Role", || may(user, get));
        for action in [
            "get secrets/other -n nk",
            "get secrets/repo -n default",
            "list secrets -n nk",
            "patch secrets/repo -n nk",
        ] {
            assert!(!may(user, action), "{user} may {action}");
        }
    }
    assert!(!may("--as=system:serviceaccount:nk:nodekeeper-controller", get));

    for values in [json!({}), json!({"watchOnly": true, "agent": {"secrets": ["repo"]}})] {
        let rendered = cluster.helm("template CHART --values=values", &values).exited(0).stdout;
        assert!(!rendered.contains("[secrets]"), "{values}");
    }
    let bad = json!({"agent": {"secrets": [""]}});
    assert_mentions(
        &cluster.helm("template CHART --values=values", &bad).exited(1).stderr,
        &["secrets"],
    );

    for source in [json!({}), json!({"file": "relative"}), from_secret("../x"), json!("value")] {
        let rollout = rig::rollout("r", &using(source, json!({}))).to_string();
        let refused = cluster.kubectl("create -f input", &rollout).exited(1).stderr;
        assert_mentions(&refused, &["secretEnv.TOKEN"]);
    }
}

#[test]
fn a_node_is_not_drained_until_it_can_read_its_secret_and_no_object_gets_the_value() {
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let mut a = cluster.add_confined_host("a");
    let controller = cluster.controller_with("--namespace=nk");
    let states = cluster.api.watch("/apis/nodekeeper.dev/v1alpha1/nodestates");
    let run = format!(r#"{USE_TOKEN}; [ "$NODEKEEPER_VERSION" = 1 ]"#);
    let extra =
        json!({"drain": true, "attempts": 1, "timeout": "1h", "stages": {"apply": {"run": run}}});
    let mut packages = using(from_secret("repo"), extra);
    cluster.create("r", &packages, json!({}));

    cluster.await_why("a", &["the Secret nodekeeper/repo", "`kubernetes.namespace`"]);
    let attention = cluster.fleet("status -o json").json()["attention"].take();
    assert_has(&attention, json!([{"kind": "blocked", "node": "a", "code": "secret"}]));
    a.configure(json!({"kubernetes": {"namespace": "nk"}}));
    a.start_agent();
    cluster.await_why(
        "a",
        &["may not read the Secret nk/repo; add `repo` to the chart's `agent.secrets`"],
    );
    cluster.await_state("a", json!({"status": {"waitingCode": "secret"}}));
    let event = json!({"reason": "SecretUnreadable", "type": "Warning"});
    cluster.api.await_object("/api/v1/events", json!({"items": [event]}));
    let values = json!({"agent": {"secrets": ["repo"]}});
    cluster.helm("upgrade nodekeeper CHART --values=values", &values).exited(0);
    a.await_waiting("the Secret nk/repo does not exist; create it");
    create_secret(&cluster, "repo", json!({"other": "x"}));
    a.await_waiting("the Secret nk/repo has no key `token`; add it");
    assert!(cluster.holders().is_empty() && !cluster.is_cordoned("a"));

    set_token(&cluster, &format!("{TOKEN}\n"));
    cluster.await_complete("r");
    assert_eq!(a.read("trace"), format!("{TOKEN}\n\n"));
    assert_mentions(&a.run("logs").stdout, &["using ***\n."]);

    // Only the new version runs a step, which fails after it has printed the new value.
    set_token(&cluster, "tok-rotated");
    packages[0]["version"] = "2".into();
    cluster.edit("r", json!({"packages": packages}));
    cluster.await_rollout("r", json!({"phase": "halted"}));
    cluster.api.await_object("/api/v1/events", json!({"items": [{"reason": "MaintenanceFailed"}]}));
    assert_eq!(a.trace(), [TOKEN, "", "tok-rotated"]);

    assert_node_lacks(&a, "tok-");
    let mut seen = cluster.records() + &cluster.node("a").to_string() + &controller.stderr();
    seen += &a.agent.as_ref().unwrap().stderr();
    let earlier = states.take_while(|state| state["status"]["job"]["state"] != "failed");
    seen.extend(earlier.map(|state| state.to_string()));
    assert!(seen.contains("secretEnv") && !seen.contains("tok-"));
}

#[test]
fn an_outage_holds_a_step_back_with_no_deadline() {
    let Some(cluster) = Cluster::with_chart(&json!({"agent": {"secrets": ["repo"]}})) else {
        return;
    };
    create_secret(&cluster, "repo", json!({"token": TOKEN}));
    let a = add_host(&cluster);
    let _controller = cluster.controller_with("--namespace=nk");
    let stages = json!({"apply": {"run": gated()}, "config": {"run": USE_TOKEN}});
    cluster.create(
        "r",
        &using(from_secret("repo"), json!({"attempts": 1, "stages": stages})),
        json!({}),
    );
    a.await_trace(1);
    cluster.kill_api_server();
    a.open_gate();
    let view = a.await_waiting("the Secret repo is read once the cluster answers");
    assert_has(&view, json!({"waitingCode": "secret", "waitingUntil": null, "holdsSlot": true}));

    cluster.start_api_server();
    a.await_trace(2);
    assert_eq!(a.trace(), ["p apply", TOKEN]);
}
