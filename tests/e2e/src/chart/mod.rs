//! The Helm chart, installed by the real Helm in a real API server. Its pods run in `guest`.

mod config;
mod gitops;
mod monitoring;
mod platforms;
mod power_cycle;
mod rights;
mod uninstall;

use std::fs;

use rig::{Cluster, Machine, assert_has, assert_mentions, repository};
use serde_json::{Value, json};

fn file(name: &str) -> String {
    fs::read_to_string(repository().join("packaging/chart").join(name)).unwrap()
}

fn agent_pod(cluster: &Cluster) -> Value {
    cluster.api.get("/apis/apps/v1/namespaces/nk/daemonsets/nodekeeper-agent")["spec"]["template"]["spec"].take()
}

/// The config that the chart gives its agents, as an agent reads it.
fn agent_config(cluster: &Cluster) -> Value {
    let map = cluster.api.get("/api/v1/namespaces/nk/configmaps/nodekeeper-agent");
    let machine = Machine::new();
    machine.write("config.yaml", map["data"]["config.yaml"].as_str().unwrap());
    machine.run("config show -o json").exited(0).json()
}

#[test]
fn the_chart_has_the_crds_and_the_version_of_the_binary() {
    let printed = Machine::new().run("crds").exited(0).stdout;
    assert!(
        file("files/crds.yaml") == printed,
        "run `agent crds > packaging/chart/files/crds.yaml`"
    );
    let version = env!("CARGO_PKG_VERSION");
    assert_mentions(
        &file("Chart.yaml"),
        &[&format!("\nversion: {version}\nappVersion: {version}\n")],
    );

    // The chart parses the CRDs to annotate them, which must not change their specs.
    let Some(cluster) = Cluster::with_chart(&json!({})) else { return };
    let specs = || {
        let all = cluster.api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
        all["items"].as_array().unwrap().iter().map(|crd| crd["spec"].clone()).collect::<Vec<_>>()
    };
    let installed = specs();
    cluster.helm("uninstall nodekeeper --no-hooks", &json!({})).exited(0);
    cluster.kubectl("replace -f input", &printed).exited(0);
    assert_eq!(specs(), installed);
}

#[test]
fn values_reach_the_agent_and_bad_ones_are_refused() {
    let own = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60});
    let config = json!({"health": {"expect": {"gpus": 8, "nics": ["{{ eth0: \"x\""]}}, "kubernetes": {"heartbeat": "1m"}});
    let values = json!({
        "agent": {"tolerations": [own], "config": config, "port": 19847},
        "sources": {"pullSecret": "login", "caConfigMap": "trust"},
        "controller": {"taintUnready": "10%", "startupTaint": "example.com/new", "slurmDrainLimit": 3},
    });
    let Some(cluster) = Cluster::with_chart(&values) else { return };
    assert_has(&agent_config(&cluster), config);
    assert_has(
        &agent_config(&cluster),
        json!({"listen": "0.0.0.0:19847", "maintenance": {"enabled": true}}),
    );

    let sources = json!({"authFile": "/sources/auth.json", "caFile": "/sources/ca.crt"});
    assert_has(&agent_config(&cluster)["maintenance"]["sources"], sources);
    let pod = agent_pod(&cluster);
    let projected = json!([{"secret": {"name": "login"}}, {"configMap": {"name": "trust"}}]);
    assert_has(&pod, json!({"volumes": [{"projected": {"sources": projected}}]}));
    assert_eq!(pod["tolerations"][0], own);
    let lifecycle = ["unschedulable", "not-ready", "unreachable"]
        .map(|name| format!("node.kubernetes.io/{name}"));
    for key in lifecycle.iter().map(String::as_str).chain([
        "nvidia.com/gpu",
        "nodekeeper.dev/not-ready",
        "example.com/new",
    ]) {
        for effect in ["NoSchedule", "NoExecute"] {
            let toleration = json!({"key": key, "operator": "Exists", "effect": effect});
            assert!(pod["tolerations"].as_array().unwrap().contains(&toleration), "{toleration}");
        }
    }

    let controller =
        cluster.api.get("/apis/apps/v1/namespaces/nk/deployments/nodekeeper-controller");
    let arguments = controller["spec"]["template"]["spec"]["containers"][0]["args"].to_string();
    assert_mentions(&arguments, &["--taint-unready=10%", "--slurm-drain-limit=3"]);

    let monitored = json!({"monitoring": {"podMonitor": true, "alerts": true, "dashboard": true, "labels": {"a": "b"}}});
    cluster.helm("lint CHART --strict --values=values", &monitored).exited(0);
    for (values, cause) in [
        (json!({"watchonly": true}), "watchonly"),
        (json!({"agent": {"config": {"stateDir": "/tmp"}}}), "stateDir"),
        (json!({"controller": {"taintUnready": "200%"}}), "taintUnready"),
        (json!({"watchOnly": true, "controller": {"taintUnready": 1}}), "no right to taint"),
    ] {
        assert_mentions(
            &cluster.helm("template CHART --values=values", &values).exited(1).stderr,
            &[cause],
        );
    }
}
